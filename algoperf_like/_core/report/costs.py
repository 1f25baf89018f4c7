"""Costs as tables, as JSON, and as the front of time against cost."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from algoperf_like._core.records.prices import Hardware, Price
from algoperf_like._core.report import words
from algoperf_like._core.report.tables import Table
from algoperf_like._core.scoring.conditions import hardware_used
from algoperf_like._core.scoring.cost import Cost, costs, front, total
from algoperf_like._core.scoring.leaderboard import Leaderboard

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def money(usd: float | None) -> str:
    """To the cent, or to three digits under a dollar: a small cost must not read as none."""
    if usd is None:
        return "unknown"
    if math.isinf(usd):
        return "miss"
    decimals = 2 - math.floor(math.log10(usd)) if 0 < usd < 1 else 2
    return f"${usd:,.{decimals}f}"


def price_note(price: Price | None, hardware: Hardware | None) -> str:
    device, workers = (hardware or {}).get("device", "the machine"), (hardware or {}).get("workers")
    if price is None:
        return f"No price is known for {device}: give --price_per_hour or --price_table."
    shared = f", shared by {workers} workers" if workers and workers > 1 else ""
    return f"Price of {device}: {money(price.usd_per_hour)} an hour ({price.origin}){shared}."


def price_notes(board: Leaderboard) -> list[str]:
    kinds: list[Any] = [hardware for hardware, _ in hardware_used(board.results)] or [None]
    return list(dict.fromkeys(price_note(board.options.prices.of(kind), kind) for kind in kinds))


def cost_tables(board: Leaderboard) -> list[Table]:
    """None unless a price or a table of prices was given."""
    if not board.options.prices.rows:
        return []
    by_name = _costs(board)

    def rows(usd: Callable[[Cost], float | None]) -> list[list[str]]:
        return [
            [name, *(money(usd(of[name])) if name in of else "not run" for of in by_name.values())]
            for name in board.results.workloads
        ]

    header = ["Workload", *by_name]
    totals = [money(total([cost.usd_tuning for cost in of.values()])) for of in by_name.values()]
    to_target = "The scored seconds of a study's best trial, as a median over studies."
    tuning = (
        "The wall time of every trial of every study, with compilation, evaluation and saving, but "
        "without start-up and idle workers. Unknown where a trial has no price or no clock, as "
        "after a crash."
    )
    return [
        Table(
            "Dollars to target",
            header,
            rows(lambda cost: cost.usd_to_target),
            [to_target, *price_notes(board)],
            by_submission=True,
        ),
        Table(
            "Dollars for the whole tuning",
            header,
            [*rows(lambda cost: cost.usd_tuning), ["Total", *totals]],
            [tuning],
            by_submission=True,
        ),
    ]


def cost_json(board: Leaderboard) -> dict[str, Any]:
    """By submission, then workload. Null is an unknown cost, or a missed target."""
    return {
        name: {
            workload: {
                "usd_to_target": None if cost.usd_to_target == math.inf else cost.usd_to_target,
                "usd_tuning": cost.usd_tuning,
            }
            for workload, cost in of.items()
        }
        for name, of in _costs(board).items()
    }


def front_plot(board: Leaderboard, with_tuning: bool) -> "Figure | None":
    """Time to target against the dollars of that trial, or of a whole study."""
    from algoperf_like._core.report.canvas import (  # `score` needs no plots
        GREY,
        label,
        panels,
        style,
    )

    by_name = _costs(board)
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


def _costs(board: Leaderboard) -> dict[str, dict[str, Cost]]:
    found = costs(board.results, board.options.prices, board.options.best_trial)
    return {standing.name: found[standing.name] for standing in board.standings}
