"""The cards as `measure` prints them."""

import json
from collections.abc import Callable
from dataclasses import asdict

from algoperf_like._core.records.cards import Card
from algoperf_like._core.records.prices import Prices
from algoperf_like._core.report.card_details import detail_tables
from algoperf_like._core.report.cards import card_table, inference_cost
from algoperf_like._core.report.layout import GAP, markdown_table, text_table, wrapped


def as_text(cards: dict[str, Card], prices: Prices) -> str:
    parts = []
    for workload, card in cards.items():
        table = card_table(workload, card, prices)
        lines = [wrapped(f"{table.title}: {' '.join(table.notes)}", "", "")]
        for measure, figure, includes in table.rows:
            lines += [
                wrapped(f"{measure}: {figure}", GAP, GAP * 2),
                wrapped(includes, GAP * 3, GAP * 3),
            ]
        parts += ["\n".join(lines), *map(text_table, detail_tables(card))]
    return "\n\n".join(parts)


def as_markdown(cards: dict[str, Card], prices: Prices) -> str:
    return "\n\n".join(
        markdown_table(table)
        for workload, card in cards.items()
        for table in [card_table(workload, card, prices), *detail_tables(card)]
    )


def as_json(cards: dict[str, Card], prices: Prices) -> str:
    """The stored cards, with their costs. Null is unknown."""
    document = {
        workload: asdict(card)
        | {
            "usd_per_10k": inference_cost(card, card.latency, prices),
            "usd_per_10k_within_bound": inference_cost(card, card.best_within_bound, prices),
        }
        for workload, card in cards.items()
    }
    return json.dumps({"cards": document}, indent=2)


FORMATS: dict[str, Callable[[dict[str, Card], Prices], str]] = {
    "table": as_text,
    "markdown": as_markdown,
    "json": as_json,
}
