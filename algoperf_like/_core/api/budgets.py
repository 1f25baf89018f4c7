"""Published budgets in seconds, which hold only on the hardware that they were set for."""

from collections.abc import Iterator
from typing import Any

from algoperf_like._core.records.experiment import Rules
from algoperf_like._core.running.request import Arena
from algoperf_like._core.suite import Suite, publisher_of


def seconds_factor(budget: str, rules: Rules) -> float:
    """The multiple of a published budget in seconds that a trial gets: 0 if it counts steps."""
    return rules.budget_factor if budget == "official" and rules.clock == "time" else 0.0


def comparability_warnings(
    arenas: list[Arena], suite: Suite, hardware: dict[str, Any]
) -> Iterator[str]:
    meant_for: set[str] = set()
    for arena in arenas:
        if arena.ref.changes:
            yield (
                f"{arena.ref.name} has another {', '.join(arena.ref.changes)} than its target was "
                "set for, so its results compare with no others"
            )
        if arena.entry.eval_period_s and (publisher := publisher_of(arena.ref.name, suite)):
            facts = publisher.published[arena.ref.name]
            meant_for.add(str(facts.get("budget_hardware", publisher.budget_hardware)))
    for official in sorted(meant_for):
        count, model, _ = official.split()
        if int(count) != hardware["device_count"] or model not in hardware["device"]:
            yield (
                f"the official budgets are for {official}, and a trial here has "
                f"{hardware['device_count']} x {hardware['device']}. For budgets that fit this "
                "machine, add --budget=calibrated"
            )
