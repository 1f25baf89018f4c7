"""Corpus BLEU (Papineni et al., 2002) on arrays of word ids, with sacreBLEU's defaults."""

import numpy as np

_MAX_ORDER = 4


def corpus_bleu(
    hypotheses: np.ndarray,
    hypothesis_lengths: np.ndarray,
    references: np.ndarray,
    reference_lengths: np.ndarray,
) -> float:
    """BLEU from 0 to 100, with one reference a row. Ids beyond a row's length are ignored."""
    # Examples go last, which gives NumPy long inner loops.
    hypotheses, references = np.ascontiguousarray(hypotheses.T), np.ascontiguousarray(references.T)
    in_hypothesis = np.arange(len(hypotheses))[:, None] < hypothesis_lengths
    in_reference = np.arange(len(references))[:, None] < reference_lengths
    # Entry [i, j] says that the n-grams starting at i and at j exist and are equal.
    shared = (hypotheses[:, None] == references) & in_hypothesis[:, None] & in_reference
    repeated = (hypotheses[:, None] == hypotheses) & in_hypothesis[:, None]
    repeated &= np.tri(len(hypotheses), dtype=bool)[..., None]

    matches, totals = np.zeros(_MAX_ORDER), np.zeros(_MAX_ORDER)
    for order in range(_MAX_ORDER):
        # Clipping: an n-gram's k-th occurrence counts if the reference has it k times.
        occurrence = repeated.sum(axis=1, dtype=np.int16)
        exists = occurrence > 0
        matches[order] = (exists & (occurrence <= shared.sum(axis=1, dtype=np.int16))).sum()
        totals[order] = exists.sum()
        shared = shared[:-1, :-1] & shared[1:, 1:]
        repeated = repeated[:-1, :-1] & repeated[1:, 1:]
    if not matches.any() or not totals.all():
        return 0.0

    # Exponential smoothing: the k-th order without a match gets 1 / 2^k of one.
    matches = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0))
    log_brevity = min(0.0, 1.0 - reference_lengths.sum() / hypothesis_lengths.sum())
    return float(100.0 * np.exp(log_brevity + np.log(matches / totals).mean()))
