"""The first documents of FineWeb-Edu, as bytes, for models too small for GPT-2's vocabulary."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from algoperf_like._workloads.lm import fineweb
from algoperf_like.toolkit import DataError, DataSet, progress, reading

VOCABULARY = 256
_END_OF_TEXT = b"\xff"  # which UTF-8 never uses
_SPLITS = ("train", "validation")
_PARQUET = fineweb.PARQUET[0]


def data_set(config: ConfigDict) -> DataSet:
    counts = {split: config[f"{split}_documents"] for split in _SPLITS}
    return DataSet(
        name="fineweb_edu_bytes",
        workload="fineweb_1600k",
        what="The first web pages of FineWeb-Edu's sample of 10 billion tokens, as bytes",
        source=fineweb.HOME,
        size="2.2 GB to download, about 1.2 GB prepared",
        licence=fineweb.LICENCE,
        folder="fineweb_edu_bytes",
        examples=counts,
        count_key="{split}_documents",
        shards=lambda folder, split: list(folder.glob(f"{split}.bin")),
        count=lambda path: path.read_bytes().count(_END_OF_TEXT),
        downloads=(_PARQUET,),
        convert=functools.partial(_convert, counts),
    )


def text(config: ConfigDict, split: str) -> np.ndarray:
    """The split's documents end to end, each followed by the byte 255."""
    path = data_set(config).check(config.data_dir) / f"{split}.bin"
    return _read(path, path.stat().st_mtime_ns)


# In memory, and one copy for all rungs: a step this short would wait for a disk, on the clock.
@functools.lru_cache(len(_SPLITS))
def _read(path: Path, made: int) -> np.ndarray:
    with reading(path):
        return np.fromfile(path, np.uint8)


def _convert(counts: dict[str, int], raw: Path, folder: Path) -> None:
    """Every tenth document is held out, as for finewebedu_lm. A full split takes no more."""
    path, left = raw / _PARQUET.name, dict(counts)
    with ExitStack() as stack:
        files = {s: stack.enter_context((folder / f"{s}.bin").open("wb")) for s in _SPLITS}
        for split, document in progress(_documents(path), "Reading FineWeb-Edu", unit=" pages"):
            if left[split] > 0:
                files[split].write(document.encode() + _END_OF_TEXT)
                left[split] -= 1
            elif not any(left.values()):
                break
    if any(left[split] == counts[split] for split in _SPLITS):
        raise DataError(f"{path} leaves a split without documents")


def _documents(path: Path) -> Iterator[tuple[str, str]]:
    documents = (document for batch in fineweb.read_texts(path) for document in batch)
    for number, document in enumerate(documents):
        yield "train" if number % fineweb.HELD_OUT_EVERY else "validation", document
