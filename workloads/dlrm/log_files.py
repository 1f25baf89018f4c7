"""The Criteo data set, in AlgoPerf's layout: each day cut into text files `day_<d>_<nn>`."""

import gzip
import io
import itertools
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ml_collections import ConfigDict

from algoperf_like._workloads.dlrm import click_logs, log_parquet, log_stream
from algoperf_like._workloads.shared import loading
from algoperf_like.toolkit import DataError, DataSet, progress, reading, require, say

_DAYS = 24  # the last is held out
_NAME = re.compile(r"day_(\d+)_(\d+)")
_TEXT = tuple(f"day_{day}.gz" for day in range(_DAYS))
_PARQUET = tuple(map(log_parquet.pattern, range(_DAYS)))
_PUBLISHED = tuple(f"data/{pattern}" for pattern in _PARQUET)
_REPOSITORY = "criteo/CriteoClickLogs"


def data_set(config: ConfigDict) -> DataSet:
    return DataSet(
        name="criteo1tb",
        workload="criteo1tb",
        what="24 days of display advertisements, and whether each was clicked",
        source=f"https://huggingface.co/datasets/{_REPOSITORY}, "
        f"with `hf download {_REPOSITORY} --repo-type dataset --local-dir DIR`",
        size="276 GB to download, 1.1 TB prepared",
        licence="CC BY-NC-SA 4.0",
        folder="criteo1tb",
        other_folders=(".",),
        count_key="{split}_examples",
        examples={split: config[f"{split}_examples"] for split in ("train", "validation", "test")},
        shards=partial(shards, config),
        count=partial(log_stream.count_lines, workers=loading.workers(config)),
        quick_check=partial(_quick_check, config),
        by_hand=_PUBLISHED,
        other_raw=(_PARQUET, _TEXT),
        convert=partial(_cut_days, config),
    )


def shards(config: ConfigDict, folder: Path, split: str) -> list[Path]:
    """A split's files in order. The last day's first files are the test split."""
    first_validation = (_DAYS - 1, _files_for(config, "test"))
    start, stop = {
        "train": ((0, 0), (_DAYS - 1, 0)),
        "test": ((_DAYS - 1, 0), first_validation),
        "validation": (first_validation, (_DAYS, 0)),
    }[split]
    paths = [path for path in folder.glob("day_*") if _NAME.fullmatch(path.name)]
    return sorted((path for path in paths if start <= _numbers(path) < stop), key=_numbers)


def _numbers(path: Path) -> tuple[int, int]:
    _, day, part = path.name.split("_")
    return int(day), int(part)


def _files_for(config: ConfigDict, split: str) -> int:
    if split == "train":
        return config.train_files  # each day ends with a short one
    return math.ceil(config[f"{split}_examples"] / config.lines_per_file)


def _quick_check(config: ConfigDict, folder: Path, split: str) -> None:
    """Counting lines would take an hour, so this counts files, and reads the end of each."""
    paths = shards(config, folder, split)
    for path in paths:
        day, part = _numbers(path)
        if part and not (before := folder / f"day_{day}_{part - 1:02}").exists():
            raise DataError(f"the shard {before} is missing")
        if problem := click_logs.problem_with(log_stream.last_line(path)):
            raise DataError(f"the shard {path} is cut off or damaged: in its last line, {problem}")
    if len(paths) != (wanted := _files_for(config, split)):
        raise DataError(f"the split '{split}' in {folder} has {len(paths)} files, not {wanted}")


def _cut_days(config: ConfigDict, raw: Path, folder: Path) -> None:
    require("pyarrow", extra="criteo")  # now, and not after hours of unpacking
    days = _raw_days(config, raw)
    for day in progress(range(_DAYS), "Unpacking criteo1tb", unit=" days"):
        lines = days[day]
        for part, first in enumerate(lines):
            with (folder / f"day_{day}_{part:02}").open("wb") as file:
                file.write(first)
                file.writelines(itertools.islice(lines, config.lines_per_file - 1))


def _raw_days(config: ConfigDict, raw: Path) -> list[Iterator[bytes]]:
    """Each day's lines. The text comes first, since the targets were set on its order."""
    form = next(f for f in (_TEXT, _PUBLISHED, _PARQUET) if all(any(raw.glob(n)) for n in f))
    if form == _TEXT:
        return [_lines(raw / name) for name in form]
    # A copy made on a Mac has a hidden namesake of each file.
    days = [sorted(p for p in raw.glob(pattern) if p.name[0] != ".") for pattern in form]
    *train, held_out = map(log_parquet.count_rows, days)
    counts = {"train": sum(train), "validation": held_out - config.test_examples}
    if wrong := {s: n for s, n in counts.items() if n != config[f"{s}_examples"]}:
        wanted = config.train_examples, config.test_examples + config.validation_examples
        keys = ",".join(f"{split}_examples={count}" for split, count in wrong.items())
        raise DataError(
            f"the Parquet files have {sum(train):,} training rows and {held_out:,} on the last "
            f"day, not {wanted[0]:,} and {wanted[1]:,}, so the download may be unfinished"
            + f" (--workload_config={keys} accepts that)"
            * (counts["validation"] > 0)
        )
    say(
        "criteo1tb: the Parquet rows may not be in the order of the text that the targets were "
        "set on, so the validation split may be another part of the last day"
    )
    return list(map(log_parquet.lines, days))


def _lines(path: Path) -> Iterator[bytes]:
    with reading(path), gzip.open(path) as file:
        yield from io.BufferedReader(file, 1 << 20)  # gzip's own lines each cost a Python call
