"""Whether speed-ups multiply: each combination's own, beside the product of its parts'.

A cell is one level of every factor, by index. The baseline is the cell of all first levels, and a
cell's parts are those that differ from the baseline in just one of its changes.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from algoperf_like._core.scoring.intervals import time_intervals
from algoperf_like._core.scoring.spread import Spread, spread_of, summed_dof, t_quantile

Levels = tuple[int, ...]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # 90%; None from one run


@dataclass(frozen=True)
class Effect:
    """A ratio is None if any time in it is a miss."""

    time: Estimate  # the median; inf is a miss
    speedup: Estimate | None  # over the baseline
    product: Estimate | None  # of its parts' speed-ups; None under two changes
    interaction: Estimate | None  # speedup over product: 1 if the parts multiply


def effects(times: Mapping[Levels, Sequence[float]]) -> dict[Levels, Effect]:
    """From each cell's times to target in equally many runs, with inf for a miss."""
    cells = list(times)
    spread = spread_of(np.array([[times[cell]] for cell in cells], float))
    intervals = time_intervals(spread)[:, 0].tolist()
    baseline = (0,) * len(cells[0])

    def ratio(above: list[Levels], below: list[Levels]) -> Estimate | None:
        powers = Counter(above)
        powers.subtract(below)
        return _ratio(spread, {cells.index(cell): n for cell, n in powers.items() if n})

    found = {}
    for row, cell in enumerate(cells):
        parts = [(*baseline[:i], n, *baseline[i + 1 :]) for i, n in enumerate(cell) if n]
        baselines, combined = [baseline] * len(parts), len(parts) > 1
        low, high = intervals[row]
        found[cell] = Effect(
            Estimate(float(spread.median[row, 0]), None if math.isnan(low) else (low, high)),
            speedup=ratio([baseline], [cell]) if parts else None,
            product=ratio(baselines, parts) if combined else None,
            interaction=ratio([baseline, *parts], [cell, *baselines]) if combined else None,
        )
    return found


def _ratio(spread: Spread, powers: dict[int, int]) -> Estimate | None:
    """The product of the cells' medians to these powers.

    Cells count as independent. Their runs share seeds, so the interval errs on the wide side.
    """
    rows, exponents = list(powers), np.array(list(powers.values()))
    medians = spread.median[rows, 0]
    if not np.isfinite(medians).all():
        return None
    value = math.exp(exponents @ np.log(medians))
    if spread.studies.max() < 2:
        return Estimate(value, None)
    variances = (exponents * spread.standard_error[rows, 0]) ** 2
    quantile = t_quantile(summed_dof(variances, spread.dof[rows, 0]))
    margin = math.exp(quantile * math.sqrt(variances.sum()))
    # A cell that missed in some runs may miss in most of endless ones.
    doubtful = ~spread.looks_solved[rows, 0]
    low = 0.0 if (doubtful & (exponents < 0)).any() else value / margin
    high = math.inf if (doubtful & (exponents > 0)).any() else value * margin
    return Estimate(value, (low, high))
