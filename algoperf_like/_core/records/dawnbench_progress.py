"""Reading the table of a DAWNBench training entry: hours and quality, epoch by epoch."""

import math
from pathlib import Path

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.table import read_table


def read_progress(path: Path, quality: str) -> tuple[list[float], list[float]]:
    """The hours and the quality of each row that has a quality. No figure depends on `epoch`."""
    if (table := read_table(path)) is None:
        raise InputError(f"{path}: the file is empty")
    hours: list[float] = []
    qualities: list[float] = []
    for row, (elapsed, value) in enumerate(zip(*table.numbers(["hours", quality]), strict=True)):
        if not (hours[-1] if hours else 0) <= elapsed < math.inf:
            raise InputError(
                f"{table.place(row)}: hours is {elapsed}, but must count up from the start of "
                "training"
            )
        if not math.isnan(value):
            hours.append(elapsed)
            qualities.append(value)
    if not hours:
        raise InputError(f"{path}: no row gives {quality}")
    return hours, qualities
