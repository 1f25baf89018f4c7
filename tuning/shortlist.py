"""Choosing a few points that together serve many workloads."""

import math
from collections.abc import Sequence


def regrets(shortfalls: Sequence[float]) -> list[float]:
    """How far each point is from a workload's best: 0 for the best, 1 from the median point on.

    Lower shortfalls are better. The scale is each workload's own, so their metrics can be added.
    """
    finite = sorted(value for value in shortfalls if math.isfinite(value))
    if not finite:
        return [1.0] * len(shortfalls)
    best, spread = finite[0], finite[len(finite) // 2] - finite[0]
    return [
        0.0 if value == best else min(1.0, (value - best) / spread) if spread else 1.0
        for value in shortfalls
    ]


def choose_points(shortfalls_by_workload: Sequence[Sequence[float]], count: int) -> list[int]:
    """Indices of points, best first: each is the one that most lowers the list's summed regret.

    A study keeps only its best trial, so a point earns its place by serving the workloads that the
    earlier ones serve badly. Ties go to the point that is better on its own.
    """
    by_point = list(zip(*map(regrets, shortfalls_by_workload), strict=True))
    chosen: list[int] = []

    def cost(index: int) -> tuple[float, float]:
        together = zip(*(by_point[i] for i in (*chosen, index)), strict=True)
        return sum(map(min, together)), sum(by_point[index])

    while len(chosen) < min(count, len(by_point)):
        chosen.append(min((i for i in range(len(by_point)) if i not in chosen), key=cost))
    return chosen
