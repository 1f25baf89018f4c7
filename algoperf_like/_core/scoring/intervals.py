"""Intervals for the times and scores that endless studies would give.

docs/scoring.md explains the method, and benchmarks/intervals.py tests it against its rivals.
"""

import numpy as np

from algoperf_like._core.scoring.profile import MAX_RATIO, ScoringRule
from algoperf_like._core.scoring.spread import (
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
    # A held-out variant passes or fails at 4x, which is a doubt of the same kind.
    lean = np.exp(error * np.isin(np.arange(error.shape[1]), list(rule.held_out)))
    hopeful, fearful = _hopeful(spread, used, chance) / lean, _fearful(spread, used, chance) * lean

    def end(own: np.ndarray, rivals: np.ndarray, kink: float, quantile: float) -> np.ndarray:
        """Two candidates for an end. The score bends at ratios of 1 and 4, where noise biases it
        down and up, so the second takes its error from a world that lies on the bend."""
        bent = _moved_to(kink, spread.median_of_hits, error, rule.bases)
        unbiased = rule.scores(own, rivals) + rule.scores(bent) - rule.scores(bent * noise)
        return np.quantile([rule.scores(own * noise, rivals * noise), unbiased], quantile, axis=1)

    low = end(fearful, hopeful, MAX_RATIO, TAIL).min(axis=0)
    high = end(hopeful, fearful, 1.0, 1 - TAIL).max(axis=0)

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
    upset = _chance_of_upset(spread, used, spread.looks_missed)
    # A time never seen could be any that scores. Given an upset, chance / upset is uniform.
    guess = _best(spread.median_of_hits) * MAX_RATIO ** (chance / np.maximum(upset, chance))
    time = np.where(spread.hits > 0, spread.median_of_hits, guess)
    return np.where(spread.looks_missed & (chance >= upset), np.inf, time)


def _fearful(spread: Spread, used: list[int], chance: np.ndarray) -> np.ndarray:
    """Draws of the times if every doubtful workload is missed."""
    upset = _chance_of_upset(spread, used, spread.looks_solved)
    return np.where(spread.looks_solved & (chance >= upset), spread.median, np.inf)


def _chance_of_upset(spread: Spread, used: list[int], settled: np.ndarray) -> np.ndarray:
    """The chance that a workload whose studies agree would go the other way in the end.

    A workload that is a coin toss sometimes looks settled, and more often shows itself by a split.
    So a submission's splits tell how many of its settled workloads may be coin tosses.
    """
    fluke = chance_of_false_majority(spread.studies)
    split = ~spread.looks_solved & ~spread.looks_missed
    hidden = np.where(split, fluke / np.maximum(1 - 2 * fluke, 0.5), 0.0)
    expected = hidden[:, used].sum(axis=1, keepdims=True)
    too_few = np.where(spread.studies < 3, fluke, 0.0)  # two that agree prove little
    candidates = settled & (spread.studies > 0)
    count = np.maximum(candidates[:, used].sum(axis=1, keepdims=True), 1)
    return np.where(candidates, np.minimum((expected + too_few) / count, 0.5), 0.0)


def _moved_to(ratio: float, times: np.ndarray, error: np.ndarray, bases: list[int]) -> np.ndarray:
    """The times, with every one that cannot be told from `ratio` x the best moved there."""
    best = _best(times)
    is_best = times <= best * (1 + 1e-9)
    error_of_best = np.where(is_best, error, 0.0).max(axis=0)
    close = np.abs(np.log(times / best / ratio)) <= _TIE_WIDTH * np.hypot(error, error_of_best)
    moves = close & ~is_best & np.isin(np.arange(times.shape[1]), bases)
    return np.where(moves, ratio * best, times)
