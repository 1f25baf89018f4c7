"""Word error rate. In arrays, word ids start at 1, and 0 pads the end of a row."""

from collections.abc import Sequence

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


def text_error_rate(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """The word error rate of transcripts, split at white space."""
    ids: dict[str, int] = {}

    def rows(texts: Sequence[str]) -> np.ndarray:
        words = [[ids.setdefault(word, len(ids) + 1) for word in text.split()] for text in texts]
        width = max(map(len, words))
        return np.array([row + [0] * (width - len(row)) for row in words], np.int32)

    return word_error_rate(rows(hypotheses), rows(references))


def algoperf_error_rate(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """The rate that AlgoPerf's targets are set in, about 0.9 of the textbook one.

    AlgoPerf splits the printed form of a string tensor, not its text. That adds two matching words
    to each utterance, and joins the quotation marks to its first and last.
    """
    return text_error_rate(_printed(hypotheses), _printed(references))


def algoperf_word_count(references: Sequence[str]) -> int:
    """The denominator of that rate, which tells whether a split is AlgoPerf's."""
    return sum(len(text.split()) for text in _printed(references))


def _printed(texts: Sequence[str]) -> list[str]:
    return [f"tf.Tensor({text.encode()!r}, shape=(), dtype=string)" for text in texts]
