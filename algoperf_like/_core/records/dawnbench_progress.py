"""Reading the table of a DAWNBench training entry: hours and quality, epoch by epoch."""

import csv
import math
from pathlib import Path

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import read_text


def read_progress(path: Path, quality: str) -> tuple[list[float], list[float]]:
    """The hours and the quality of each row that has a quality. No figure depends on `epoch`."""
    lines = list(enumerate(read_text(path).splitlines(), start=1))
    rows = [(number, line) for number, line in lines if line.replace('"', "").strip(" \t,;")]
    if not rows:
        raise InputError(f"{path}: the file is empty")
    (header_line, first), *body = rows
    delimiter = max("\t,;", key=first.count)
    header = [name.lower() for name in _cells(first, delimiter)]
    if len(header) == 1:
        header = first.lower().split()
    for name in ("hours", quality):
        if header.count(name.lower()) != 1:
            raise InputError(f"{path}, line {header_line}: expected one column named '{name}'")
    hours: list[float] = []
    qualities: list[float] = []
    for number, line in body:
        where = f"{path}, line {number}"
        row = _row(where, line, delimiter, header)
        elapsed = _number(where, "hours", row["hours"])
        if not (hours[-1] if hours else 0) <= elapsed < math.inf:
            raise InputError(
                f"{where}: hours is {row['hours']}, but must count up from the start of training"
            )
        value = _number(where, quality, row[quality.lower()] or "nan")
        if not math.isnan(value):
            hours.append(elapsed)
            qualities.append(value)
    if not hours:
        raise InputError(f"{path}: no row gives {quality}")
    return hours, qualities


def _row(where: str, line: str, delimiter: str, header: list[str]) -> dict[str, str]:
    """The examples in DAWNBench's README have spaces for tabs, and so do copies of them."""
    cells = _cells(line, delimiter)
    for split in (cells, line.split()):
        if len(split) == len(header):
            return dict(zip(header, split, strict=True))
    raise InputError(f"{where}: the row does not have the header's {len(header)} fields")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:  # a line too long to be a row
        return []


def _number(where: str, name: str, cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        raise InputError(f"{where}: {name} is {cell[:40]!r}, which is not a number") from None
