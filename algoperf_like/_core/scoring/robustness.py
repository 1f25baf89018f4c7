"""Whether a result survives a change of the model, or of the set of workloads."""

import math
from dataclasses import dataclass

import numpy as np

from algoperf_like._core.scoring.profile import ranks


@dataclass(frozen=True)
class Robustness:
    # Per variant that was run, its time over its base's: inf if missed, None if the base was.
    slowdowns: dict[str, float | None]
    variants_solved: int
    variants: int  # that any submission ran. One that this submission did not run is not solved
    rank_without: dict[str, int]  # per workload left out

    @property
    def share_solved(self) -> float | None:
        return self.variants_solved / self.variants if self.variants else None


def robustness(
    medians: dict[str, float], base_of: dict[str, str], rank_without: dict[str, int]
) -> Robustness:
    """`medians` holds the workloads that the submission ran."""
    slowdowns = {
        variant: medians[variant] / medians[base] if _is_solved(medians, base) else None
        for variant, base in base_of.items()
        if variant in medians
    }
    solved = sum(_is_solved(medians, variant) for variant in base_of)
    return Robustness(slowdowns, solved, len(base_of), rank_without)


def ranks_without(points: np.ndarray, bases: list[str]) -> list[dict[str, int]]:
    """Per submission, its rank when each base is left out, with its held-out variant."""
    if len(bases) < 2:
        return [{} for _ in points]
    table = np.array([ranks(points.sum(axis=1) - column) for column in points.T]).T
    return [dict(zip(bases, row, strict=True)) for row in table.tolist()]


def _is_solved(medians: dict[str, float], workload: str) -> bool:
    return math.isfinite(medians.get(workload, math.inf))
