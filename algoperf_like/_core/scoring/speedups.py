"""How much faster one submission is than another, and whether the studies can tell."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy import special

from algoperf_like._core.scoring.effective import WORST
from algoperf_like._core.scoring.intervals import TAIL, summed_dof, t_quantile

PRACTICAL = math.log(1.05)
# Standard deviations of a log time that no number of studies lowers. See docs/measurements.md.
SEARCH_LUCK = {"external": 0.13, "self": 0.29}  # of one search, on one workload
SWEEP_LUCK = 0.06  # where each workload has a rate of its own
PRICING_ERROR = 0.02  # of derived seconds, over all workloads
SHIPPED_COST_ERROR = 0.3  # of an overhead from another CPU, as its share. Assumed, not measured
_MIN_VARIANCE = 0.02**2  # studies can tie by luck, since a target is timed to this
# Studies that all crashed have no spread, but the next may not crash.
_CRASH_VARIANCE = (math.log(WORST) / 2) ** 2
_POWER = 0.8  # the chance that the studies asked for settle a difference of the size seen


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "no practical difference"
    UNDECIDED = "not distinguishable"
    ONE_STUDY = "no verdict from one study"
    NOTHING_REACHED = "neither reached a target"


@dataclass(frozen=True)
class Speedup:
    """A rival's effective time over one's own, as a geometric mean over workloads and studies."""

    verdict: Verdict
    factor: float
    interval: tuple[float, float] | None = None
    more_studies: int | None = None  # about how many would settle an undecided one

    def reversed(self) -> "Speedup":
        """As the rival sees it."""
        opposites = {Verdict.FASTER: Verdict.SLOWER, Verdict.SLOWER: Verdict.FASTER}
        interval = self.interval and (1 / self.interval[1], 1 / self.interval[0])
        verdict = opposites.get(self.verdict, self.verdict)
        return Speedup(verdict, 1 / self.factor, interval, self.more_studies)


class Evidence(NamedTuple):
    logs: np.ndarray  # of effective times: (submission, workload, study), NaN if there is no study
    times: np.ndarray  # to target, alike
    at_worst: np.ndarray  # alike: whether a study counts as a crash does
    fixed_variance: np.ndarray  # (submission, submission): of a log speed-up, apart from seeds
    drifts: bool = False  # whether a slow period of the machine can move a whole study


def speedups(evidence: Evidence, own: int) -> list[Speedup]:
    """The speed-up of submission `own` over every submission, in their order."""
    means = np.nanmean(evidence.logs, axis=-1).mean(axis=-1)
    of_seeds, dof = _seed_variances(evidence, own)
    fixed = evidence.fixed_variance[own]
    parts = np.column_stack([of_seeds, fixed])
    quantile = t_quantile(summed_dof(parts, np.column_stack([dof, np.full(len(dof), np.inf)])))
    counts = (~np.isnan(evidence.times)).sum(axis=-1)
    studies = np.minimum(counts, counts[own]).max(axis=-1)
    reached = np.isfinite(evidence.times).any(axis=(1, 2))
    columns = means - means[own], of_seeds.sum(axis=1), fixed, quantile, studies
    rows = zip(*(column.tolist() for column in (*columns, reached | reached[own])), strict=True)
    return [_judge(*row) for row in rows]


def _seed_variances(evidence: Evidence, own: int) -> tuple[np.ndarray, np.ndarray]:
    """Per rival, the parts of the log speed-up's variance, and their degrees of freedom.

    Each workload has a part, and the last is the machine's drift.
    """
    logs = evidence.logs
    present = ~np.isnan(logs)
    count = present.sum(axis=-1)
    squares = (_residuals(logs, present) ** 2).sum(axis=-1)
    # A workload with one study is taken to be as noisy as the submission's others.
    pooled = squares.sum(axis=1) / np.maximum((count - 1).sum(axis=1), 1)
    variance = np.where(count > 1, squares / np.maximum(count - 1, 1), pooled[:, None]) / count
    always_crashed = (evidence.at_worst | ~present).all(axis=-1)
    variance = np.where(always_crashed, _CRASH_VARIANCE / count, variance)

    # Studies with the same seeds share some of their luck, which cancels.
    paired = present & present[own]
    theirs, ours = _residuals(logs, paired), _residuals(logs[own], paired)
    scale = np.sqrt((theirs**2).sum(axis=-1) * (ours**2).sum(axis=-1))
    correlation = (theirs * ours).sum(axis=-1) / np.maximum(scale, 1e-300)
    shared = correlation * paired.sum(axis=-1) / np.sqrt(count * count[own])
    total = variance + variance[own] - 2 * shared * np.sqrt(variance * variance[own])
    drift = total.sum(axis=1) * (_study_effect(theirs - ours) - 1) * evidence.drifts
    fewer = np.minimum(count, count[own])
    parts = np.column_stack([np.maximum(total, _MIN_VARIANCE / fewer), drift])
    return parts / logs.shape[1] ** 2, np.column_stack([fewer, fewer.max(axis=1)]) - 1


def _residuals(logs: np.ndarray, used: np.ndarray) -> np.ndarray:
    """About the mean of the studies used, and 0 for the rest."""
    values = np.where(used, logs, 0.0)
    mean = values.sum(axis=-1, keepdims=True) / np.maximum(used.sum(axis=-1, keepdims=True), 1)
    return np.where(used, values - mean, 0.0)


def _study_effect(differences: np.ndarray) -> np.ndarray:
    """Above 1 if a study's workloads err together, as when the machine was slow for a while."""
    together = (differences.sum(axis=1) ** 2).sum(axis=1)
    apart = (differences**2).sum(axis=(1, 2))
    return np.maximum(together / np.maximum(apart, 1e-12), 1.0)


def _judge(
    gap: float, of_seeds: float, fixed: float, quantile: float, studies: int, reached: bool
) -> Speedup:
    """`gap` is the log speed-up, `of_seeds` and `fixed` the parts of its variance."""
    factor, margin = math.exp(gap), quantile * math.sqrt(of_seeds + fixed)
    interval = (math.exp(gap - margin), math.exp(gap + margin)) if studies > 1 else None
    if not reached:
        return Speedup(Verdict.NOTHING_REACHED, factor, interval)
    if interval is None:
        return Speedup(Verdict.ONE_STUDY, factor)
    if abs(gap) > margin and abs(gap) >= PRACTICAL:
        return Speedup(Verdict.FASTER if gap > 0 else Verdict.SLOWER, factor, interval)
    if abs(gap) > margin or abs(gap) + margin < PRACTICAL:
        return Speedup(Verdict.SAME, factor, interval)
    return Speedup(
        Verdict.UNDECIDED, factor, interval, _more_studies(gap, of_seeds, fixed, studies)
    )


def _more_studies(gap: float, of_seeds: float, fixed: float, studies: int) -> int | None:
    """Enough to show that a gap of the size seen is real, or under 5%. None if none would."""
    distance = max(abs(gap), PRACTICAL - abs(gap))
    allowed = (distance / (special.ndtri(1 - TAIL) + special.ndtri(_POWER))) ** 2 - fixed
    return max(math.ceil(studies * of_seeds / allowed) - studies, 1) if allowed > 0 else None
