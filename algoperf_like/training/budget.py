"""How long a trial may train, and when it is evaluated."""

import bisect
import math
from dataclasses import dataclass

from algoperf_like.records.experiment import Rules

# Scores are ratios of times, so evaluations are spaced by ratio: each at most 5% after the last.
# The first third of the budget, which few trials end in, gets only a few.
_SPACING = 0.05
_EARLY_SHARES = (0.1, 0.17, 0.25, 0.29, 0.332)


@dataclass(frozen=True)
class Budget:
    """In the steps of a trial, which count examples: twice the batch gets half the steps."""

    steps: int
    hint: int
    evaluations: tuple[int, ...]  # the last one ends the trial
    step_weight: float  # how many of the workload's own steps one of these counts for

    def next_evaluation(self, step: int) -> int:
        return self.evaluations[bisect.bisect_right(self.evaluations, step)]


def make_budget(step_budget: int, rules: Rules, step_weight: float = 1.0) -> Budget:
    def scaled(steps: float) -> int:
        return max(1, math.floor(steps / step_weight + 1e-9))

    steps = scaled(step_budget * rules.budget_factor)
    last = min(steps, rules.max_global_steps or steps)
    grid = {scaled(step) for step in _grid(step_budget, step_budget * rules.budget_factor)}
    evaluations = sorted({1, last} | {step for step in grid if step < last})
    return Budget(steps, scaled(step_budget * rules.hint_factor), tuple(evaluations), step_weight)


def _grid(step_budget: int, end: float) -> list[int]:
    grid = [max(1, math.floor(step_budget * share + 1e-9)) for share in _EARLY_SHARES]
    while grid[-1] < end:
        grid.append(grid[-1] + max(1, math.floor(grid[-1] * _SPACING)))
    return grid
