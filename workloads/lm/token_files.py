"""Token ids in Arrow files, as Hugging Face's `datasets` saves them, read as one stream."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from algoperf_like.toolkit import DataError, reading, require

_COLUMN = "input_ids"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Sequences:
    """The stream cut into runs of `length` tokens, whatever the rows and files that hold it.

    `keep` says which rows belong to the stream, given their numbers through all the files.
    Tokens are read from the file, not through a memory map, whose pages would stay resident.
    """

    def __init__(
        self,
        paths: Iterable[Path],
        length: int,
        vocabulary: int,
        keep: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._length, self._vocabulary = length, vocabulary
        self._batches: list[tuple[Path, np.dtype]] = []
        # An extent is tokens that lie end to end in a file: its batch, first byte and length.
        extents, seen = [np.empty((3, 0), np.int64)], 0
        for path in paths:
            for byte, dtype, row_lengths in _batches(path):
                rows = seen + np.arange(len(row_lengths))
                seen += len(rows)
                starts, stops = _spans(row_lengths, keep(rows) if keep else rows >= 0)
                batch = np.full_like(starts, len(self._batches))
                extents.append(np.stack([batch, byte + starts * dtype.itemsize, stops - starts]))
                self._batches.append((path, dtype))
        self._batch_of, self._bytes, lengths = np.concatenate(extents, axis=1)
        self._starts = np.concatenate([[0], lengths.cumsum()])

    def __len__(self) -> int:
        return int(self._starts[-1]) // self._length

    def __getitem__(self, index: int) -> np.ndarray:
        if not 0 <= index < len(self):
            raise IndexError(index)
        at, stop = index * self._length, (index + 1) * self._length
        parts = []
        while at < stop:
            extent = int(self._starts.searchsorted(at, side="right")) - 1
            count = min(stop, self._starts[extent + 1]) - at
            parts.append(self._read(extent, at - self._starts[extent], count))
            at += count
        return np.concatenate(parts, dtype=np.int32, casting="unsafe")

    def check_tokens(self) -> None:
        for extent, count in enumerate(np.diff(self._starts)):
            self._read(extent, 0, count)

    def _read(self, extent: int, start: int, count: int) -> np.ndarray:
        path, dtype = self._batches[self._batch_of[extent]]
        with reading(path), path.open("rb") as file:
            file.seek(self._bytes[extent] + start * dtype.itemsize)
            tokens = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
        if tokens.min() < 0 or tokens.max() >= self._vocabulary:  # JAX would not complain
            raise DataError(f"{path} has token ids outside the vocabulary of {self._vocabulary:,}")
        return tokens


class Writer:
    """Writes one file of whole runs. Tokens at the end that do not fill a run are left out."""

    def __init__(self, path: Path, length: int) -> None:
        self._arrow = require("pyarrow", extra="lm")
        self._length = length
        self._left_over = np.empty(0, np.uint16)
        self._schema = self._arrow.schema(
            {_COLUMN: self._arrow.list_(self._arrow.uint16(), length)}
        )
        path.parent.mkdir(exist_ok=True)
        self._file = self._arrow.ipc.new_stream(str(path), self._schema)

    def add(self, documents: Sequence[Sequence[int]]) -> None:
        new = np.fromiter(itertools.chain.from_iterable(documents), np.uint16)
        tokens = np.concatenate([self._left_over, new])
        whole, self._left_over = np.split(tokens, [len(tokens) - len(tokens) % self._length])
        runs = self._arrow.FixedSizeListArray.from_arrays(self._arrow.array(whole), self._length)
        self._file.write_batch(self._arrow.record_batch([runs], schema=self._schema))

    def close(self) -> None:
        self._file.close()


def _spans(row_lengths: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each unbroken series of kept rows starts and stops, in tokens. None is empty."""
    offsets = np.concatenate([[0], row_lengths.cumsum(dtype=np.int64)])
    edges = offsets[np.flatnonzero(np.diff(kept, prepend=False, append=False))]
    starts, stops = edges[::2], edges[1::2]
    return starts[starts < stops], stops[starts < stops]


def _batches(path: Path) -> Iterator[tuple[int, np.dtype, np.ndarray]]:
    """Each batch's first byte of tokens, their type, and the lengths of its rows.

    Arrow's arrays point into the mapped file, which tells where their values lie.
    """
    arrow, compute = require("pyarrow", extra="lm"), require("pyarrow.compute", extra="lm")
    with reading(path), arrow.memory_map(str(path)) as mapped:
        whole = mapped.read_buffer()
        if whole[-len(_END_OF_STREAM) :].to_pybytes() != _END_OF_STREAM:
            raise DataError(f"the shard {path} is cut off, or is no Arrow stream")
        batches = arrow.ipc.open_stream(whole)
        kind = batches.schema.field(_COLUMN).type if _COLUMN in batches.schema.names else None
        if not arrow.types.is_integer(getattr(kind, "value_type", arrow.null())):
            raise DataError(f"{path} has no column '{_COLUMN}' with lists of whole numbers")
        for batch in batches:
            column = batch.column(_COLUMN)
            tokens = column.flatten().to_numpy()
            byte = tokens.ctypes.data - whole.address
            if len(tokens) and not 0 <= byte < whole.size:
                raise DataError(f"{path} is compressed. Save it without compression")
            lengths = compute.list_value_length(column).fill_null(0)
            yield byte, tokens.dtype, lengths.to_numpy()
