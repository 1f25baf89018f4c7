"""Plots of the system measures: time against cost, and inference throughput."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from algoperf_like._core.records.cards import Card
from algoperf_like._core.report import words
from algoperf_like._core.report.canvas import GREY, label, panels, style
from algoperf_like._core.report.costs import board_costs
from algoperf_like._core.scoring.cost import front
from algoperf_like._core.scoring.leaderboard import Leaderboard


def front_plot(board: Leaderboard, with_tuning: bool) -> Figure | None:
    """Time to target against the dollars of that trial, or of a whole study."""
    by_name = board_costs(board)
    points: dict[str, dict[str, tuple[float, float]]] = {name: {} for name in board.bases}
    for name, of in by_name.items():
        for workload in points.keys() & of.keys():
            cost = of[workload]
            per_study = cost.usd_tuning and cost.usd_tuning / cost.studies
            usd = per_study if with_tuning else cost.usd_to_target
            if usd is not None and math.isfinite(cost.seconds_to_target):
                points[workload][name] = cost.seconds_to_target, usd
    if not (drawn := [workload for workload in points if points[workload]]):
        return None
    figure, axes = panels(len(drawn), legend=list(by_name))
    for workload, panel in zip(drawn, axes, strict=True):
        own = points[workload]
        right, top = (1.25 * max(values) for values in zip(*own.values(), strict=True))
        times, usds = zip(*(own[name] for name in front(own)), strict=True)
        panel.step([times[0], *times, right], [top, *usds, usds[-1]], where="post", color=GREY)
        for index, name in enumerate(by_name):
            if name in own:
                panel.plot(*own[name], **style(index), markersize=6)
        panel.set(xlim=(0, right), ylim=(0, top), title=label(workload))
        panel.set_xlabel(f"{words.UNITS['time']} to target")
        in_cents = top < 0.1  # dollars would need too many zeros for the margin
        if in_cents:
            panel.yaxis.set_major_formatter(lambda usd, _: f"{usd * 100:g}")
        unit = "cents" if in_cents else "dollars"
        panel.set_ylabel(f"{unit} {'for a study' if with_tuning else 'to target'}")
    return figure


def throughput_plot(cards: dict[str, Card]) -> Figure:
    """Against batch size, with a panel for each card."""
    figure, axes = panels(len(cards))
    for (workload, card), panel in zip(cards.items(), axes, strict=True):
        sizes = [timing.batch_size for timing in card.throughput]
        rates = [timing.examples_per_s for timing in card.throughput]
        panel.plot(sizes, rates, **style(0, marker=""))
        for timing in card.throughput:
            fill = style(0)["color"] if timing.p99_ms <= card.latency_bound_ms else "white"
            panel.plot(timing.batch_size, timing.examples_per_s, **style(0), markerfacecolor=fill)
        panel.set(xscale="log", ylim=(0, 1.1 * max(rates)), title=label(workload))
        panel.set(xlabel="batch size", ylabel="examples a second")
        panel.set_xticks(sizes, list(map(str, sizes)))
        panel.set_xticks([], minor=True)
        panel.yaxis.set_major_formatter(EngFormatter(sep=""))
    return figure
