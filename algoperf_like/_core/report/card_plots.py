"""Inference throughput against batch size, a panel for each card."""

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from algoperf_like._core.records.cards import Card
from algoperf_like._core.report.canvas import label, panels, style


def throughput_plot(cards: dict[str, Card]) -> Figure:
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
