"""Word error rate on arrays of word ids, where ids start at 1 and 0 pads the end of a row."""

import numpy as np


def edit_distances(hypotheses: np.ndarray, references: np.ndarray) -> np.ndarray:
    """The Levenshtein distance of each pair of rows."""
    lengths = np.count_nonzero(hypotheses, axis=1)
    prefix = np.arange(references.shape[1] + 1)[:, None]
    # table[j, n]: from the words of hypothesis n seen so far to the first j of its reference.
    table = np.repeat(prefix, len(references), axis=1)
    for i in range(lengths.max()):
        row = table + 1
        row[1:] = np.minimum(row[1:], table[:-1] + (hypotheses[:, i] != references.T))
        # Skipping reference words, row[j] = min(row[j], row[j - 1] + 1), is a running minimum.
        row = np.minimum.accumulate(row - prefix) + prefix
        table = np.where(i < lengths, row, table)
    return table[np.count_nonzero(references, axis=1), np.arange(len(references))]


def word_error_rate(hypotheses: np.ndarray, references: np.ndarray) -> float:
    """The total edit distance over the total number of reference words."""
    return float(edit_distances(hypotheses, references).sum() / np.count_nonzero(references))
