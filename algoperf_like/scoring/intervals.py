"""Intervals for the times and scores that endless studies would give.

docs/scoring.md explains the method, and benchmarks/intervals.py tests it against its rivals.
"""

import numpy as np

from algoperf_like.scoring.profile import ScoringRule
from algoperf_like.scoring.spread import (
    TAIL,
    Spread,
    chance_of_false_majority,
    summed_dof,
    t_quantile,
)

_DRAWS = 1000
_TIE_WIDTH = 2.0  # in standard errors of a difference


def time_intervals(spread: Spread) -> np.ndarray:
    """(submission, workload, 2). An end is inf where it may be a miss; NaN under two studies."""
    margin = np.exp(t_quantile(spread.dof) * spread.standard_error)
    low = np.where(spread.hits > 0, spread.median_of_hits / margin, 0.0)
    low = np.where(spread.surely_missed, np.inf, low)
    high = np.where(spread.surely_solved, spread.median * margin, np.inf)
    return np.where(spread.studies[..., None] > 1, np.stack([low, high], axis=-1), np.nan)


def score_intervals(spread: Spread, rule: ScoringRule) -> np.ndarray:
    """(submission, 2), or NaN for a submission with one study.

    The low end gives every doubt about a miss to the rivals, and the high end to the submission.
    Averaging over those doubts would be too sure: they do not cancel between workloads.
    """
    used = [*rule.bases, *rule.held_out]
    kinds = _kinds(spread)
    rng = np.random.default_rng(0)
    # Draws are dealt by the data's order, so that names and the order of submissions cannot matter.
    seats = np.argsort(np.argsort(kinds, kind="stable"))
    normal = rng.standard_normal((_DRAWS, *spread.median.shape))[:, seats]
    chance = rng.random(normal.shape)[:, seats]
    error = _widened_error(spread, used)
    noise = np.exp(error * normal)
    hopeful, fearful = _hopeful(spread, used, chance), _fearful(spread, used, chance)

    low = np.quantile(rule.scores(fearful * noise, hopeful * noise), TAIL, axis=0)
    high = np.quantile(rule.scores(hopeful * noise, fearful * noise), 1 - TAIL, axis=0)
    # Noise makes the best of several equals look better than it is, which lowers every score.
    tied = _tied(spread.median_of_hits, error)
    restored = rule.scores(hopeful, fearful) + rule.scores(tied) - rule.scores(tied * noise)
    high = np.maximum(high, np.quantile(restored, 1 - TAIL, axis=0))

    scores = rule.scores(spread.median)
    twins = kinds[:, None] == kinds[None, :]
    low = np.where(twins, np.minimum(low, scores), 1.0).min(axis=1)
    high = np.where(twins, np.maximum(high, scores), 0.0).max(axis=1)
    several = spread.studies[:, used].max(axis=1) > 1
    return np.where(several[:, None], np.stack([low, high], axis=-1).clip(0.0, 1.0), np.nan)


def _kinds(spread: Spread) -> np.ndarray:
    """A number for each submission, by its results alone. Twins share one."""
    ratios = np.log(spread.median_of_hits / _best(spread.median_of_hits))
    keys = np.hstack([spread.studies, spread.hits, ratios, spread.variance]).round(9)
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def _best(times: np.ndarray) -> np.ndarray:
    """Each workload's best time. Where all miss, any number serves."""
    best = times.min(axis=0)
    return np.where(np.isfinite(best), best, 1.0)


def _widened_error(spread: Spread, used: list[int]) -> np.ndarray:
    """Standard errors, widened from the normal to Student's t for their sum over workloads."""
    variances = np.where(spread.hits > 0, spread.standard_error**2, 0.0)
    dof = summed_dof(variances[:, used], spread.dof[:, used])
    widening = t_quantile(dof) / t_quantile(np.array(np.inf))
    return np.sqrt(variances) * widening[:, None]


def _hopeful(spread: Spread, used: list[int], chance: np.ndarray) -> np.ndarray:
    """Draws of the times if every doubtful workload is solved."""
    missed = spread.surely_missed | (spread.hits == 0)
    time = np.where(spread.hits > 0, spread.median_of_hits, _best(spread.median_of_hits))
    return np.where(missed & (chance >= _chance_of_upset(spread, used, missed)), np.inf, time)


def _fearful(spread: Spread, used: list[int], chance: np.ndarray) -> np.ndarray:
    """Draws of the times if every doubtful workload is missed."""
    solved = spread.surely_solved | (spread.hits == spread.studies)
    holds = solved & (chance >= _chance_of_upset(spread, used, solved))
    return np.where(holds, spread.median, np.inf)


def _chance_of_upset(spread: Spread, used: list[int], settled: np.ndarray) -> np.ndarray:
    """The chance that a workload whose studies agree would go the other way in the end.

    A workload that is a coin toss sometimes looks settled, and more often shows itself by a split.
    So a submission's splits tell how many of its settled workloads may be coin tosses.
    """
    fluke = chance_of_false_majority(spread.studies)
    split = (spread.hits > 0) & (spread.hits < spread.studies)
    split &= ~spread.surely_solved & ~spread.surely_missed
    hidden = np.where(split, fluke / np.maximum(1 - 2 * fluke, 0.5), 0.0)
    expected = hidden[:, used].sum(axis=1, keepdims=True)
    too_few = np.where(spread.studies < 3, fluke, 0.0)  # two that agree prove little
    candidates = settled & (spread.studies > 0)
    count = np.maximum(candidates[:, used].sum(axis=1, keepdims=True), 1)
    return np.where(candidates, np.minimum((expected + too_few) / count, 0.5), 0.0)


def _tied(times: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The times if all that cannot be told from a workload's best were equal to it."""
    best = _best(times)
    error_of_best = np.where(times <= best * (1 + 1e-9), error, 0.0).max(axis=0)
    close = np.log(times / best) <= _TIE_WIDTH * np.hypot(error, error_of_best)
    return np.where(close, best, times)
