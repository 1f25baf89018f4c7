"""What a few studies say about each submission on each workload: its noise, and its misses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from algoperf_like._core.scoring.times import median

LEVEL = 0.9
TAIL = (1 - LEVEL) / 2
# Evaluations lie about 5% apart, so studies can tie by luck, one evaluation off the true median.
MIN_VARIANCE = 0.05**2
_UNKNOWN_VARIANCE = 1.0  # where nothing was reached twice: a factor of e either way
_BORROWED_DOF = 1


@dataclass(frozen=True)
class Spread:
    """Arrays of (submission, workload). Variances are of one study's log time."""

    studies: np.ndarray
    hits: np.ndarray  # the studies that reached the target
    median: np.ndarray
    median_of_hits: np.ndarray
    own_variance: np.ndarray  # NaN under two hits
    variance: np.ndarray  # raised towards that of the workload's other submissions
    dof: np.ndarray  # of `variance`

    @cached_property
    def median_factor(self) -> np.ndarray:
        """The variance of the median over that of one study. Misses push it into the tail."""
        hits = np.maximum(self.hits, 1)
        return median_variance(hits) * np.maximum(self.studies, 1) / hits

    @cached_property
    def standard_error(self) -> np.ndarray:
        return np.sqrt(self.variance * self.median_factor)

    @cached_property
    def surely_solved(self) -> np.ndarray:
        return _is_majority(self.hits, self.studies)

    @cached_property
    def looks_solved(self) -> np.ndarray:
        """Surely solved, or reached in all of too few studies to be sure."""
        return self.surely_solved | ((self.hits == self.studies) & (self.hits > 0))

    @cached_property
    def looks_missed(self) -> np.ndarray:
        return self.surely_missed | (self.hits == 0)

    @cached_property
    def surely_missed(self) -> np.ndarray:
        return _is_majority(self.studies - self.hits, self.studies) | (self.studies == 0)


def spread_of(times: np.ndarray) -> Spread:
    hit = np.isfinite(times)
    hits = hit.sum(axis=-1)
    dof = np.maximum(hits - 1, 0)
    squares = (log_residuals(times, hit) ** 2).sum(axis=-1)
    overall = squares.sum() / dof.sum() if dof.any() else _UNKNOWN_VARIANCE
    of_workload = _shrunk(squares.sum(axis=0), dof.sum(axis=0), overall)
    own = np.where(dof > 0, squares / np.maximum(dof, 1), np.nan)
    return Spread(
        studies=(~np.isnan(times)).sum(axis=-1),
        hits=hits,
        median=median(times),
        median_of_hits=median(np.where(hit, times, np.nan)),
        own_variance=own,
        # Pooling only ever raises a variance, so that quiet rivals cannot hide a noisy submission.
        variance=np.fmax(own, _shrunk(squares, dof, of_workload)).clip(MIN_VARIANCE),
        dof=np.maximum(dof + np.minimum(dof.sum() - dof, _BORROWED_DOF), 1),
    )


def log_residuals(times: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Log times about their mean over the studies used, and 0 for the rest."""
    logs = np.log(np.where(used, times, 1.0))
    mean = logs.sum(axis=-1, keepdims=True) / np.maximum(used.sum(axis=-1, keepdims=True), 1)
    return np.where(used, logs - mean, 0.0)


def median_variance(count: np.ndarray) -> np.ndarray:
    """Of the median of `count` standard normals: within 2% for an odd count, high for an even."""
    return (np.pi / 2) / (count + np.pi / 2 - 1)


def t_quantile(dof: np.ndarray) -> np.ndarray:
    return special.stdtrit(dof, 1 - TAIL)


def summed_dof(variances: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """Welch and Satterthwaite's degrees of freedom for a sum over the last axis."""
    total = variances.sum(axis=-1)
    noise = (variances**2 / np.maximum(dof, 1)).sum(axis=-1)
    return np.divide(total**2, noise, out=np.ones_like(total), where=noise > 0)


def chance_of_false_majority(studies: np.ndarray) -> np.ndarray:
    """How often a fair coin would pass for a sure hit, or agree with itself in every study."""
    counts = np.arange(studies.max() + 1)
    tails = _coin_tail(counts, studies[..., None])
    passing = _is_majority(counts, studies[..., None])
    return np.maximum(np.where(passing, tails, 0.0).max(axis=-1), 0.5**studies)


def _is_majority(count: np.ndarray, studies: np.ndarray) -> np.ndarray:
    """Whether endless studies would mostly agree: a sign test, or three or more all alike."""
    unanimous = (count == studies) & (studies >= 3)
    return unanimous | (_coin_tail(count, studies) <= TAIL)


def _coin_tail(count: np.ndarray, tosses: np.ndarray) -> np.ndarray:
    """The chance of `count` or more heads."""
    return special.bdtrc(np.minimum(count - 1, tosses), tosses, 0.5)


def _shrunk(squares: np.ndarray, dof: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
    return (squares + _BORROWED_DOF * prior) / (dof + _BORROWED_DOF)
