"""Random access to a split of a tensorflow-datasets folder, in array_record or TFRecord files."""

import bisect
import itertools
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from algoperf_like.data.problems import reading
from algoperf_like.data.tfds import offline_tfds, open_listed_shard, split_shards


class Records:
    """The examples of a split in stored order, each passed through `parse`."""

    def __init__(self, folder: Path, split: str, parse: Callable[[bytes], Any]) -> None:
        lengths, _ = split_shards(folder, split)
        self._paths = list(lengths)
        self._shards = [open_listed_shard(path, length) for path, length in lengths.items()]
        self._starts = [0, *itertools.accumulate(lengths.values())]
        self._parse = parse

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(index)
        shard = bisect.bisect_right(self._starts, index) - 1
        with reading(self._paths[shard]):
            return self._parse(self._shards[shard][index - self._starts[shard]])


def features(folder: Path) -> Any:
    """tensorflow-datasets' description of the folder's examples."""
    with reading(folder / "features.json"):
        return offline_tfds().features.FeatureConnector.from_config(str(folder))


def decoded(folder: Path, split: str) -> Records:
    """Examples as tensorflow-datasets decodes them: dicts of NumPy arrays, with text as bytes."""
    return Records(folder, split, features(folder).deserialize_example_np)


def stored(folder: Path, split: str) -> Records:
    """Examples as stored, which is several times quicker to read.

    Each feature is a flat list of bytes, whole numbers or floats. An image is its file's bytes.
    """
    return Records(folder, split, _stored_fields)


def _stored_fields(record: bytes) -> dict[str, Any]:
    fields = _example_type().FromString(record).features.feature
    return {
        name: getattr(f, f.WhichOneof("kind") or "int64_list").value for name, f in fields.items()
    }


@cache
def _example_type() -> Any:
    offline_tfds()
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example
