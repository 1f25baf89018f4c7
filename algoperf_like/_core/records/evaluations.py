"""Reading `eval_measurements.csv` and `measurements.csv`, ours and AlgoPerf's alike."""

import csv
import io
import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import read_text
from algoperf_like._core.records.results import Curve

_TIME_COLUMN = "score"  # AlgoPerf's name for the scored seconds

Rows = list[tuple[int, list[str]]]  # cells, with their line in the file


class Log(NamedTuple):
    curve: Curve
    last_row: dict[str, str]
    warnings: list[str]


def read_evaluations(path: Path, metric: str) -> Log:
    """The validation curve of one metric. A log with a header alone has an empty curve."""
    text = read_text(path)
    rows = _split(path, text)
    if not rows:
        raise InputError(f"{path}, line 1: the log is empty. Restore it, or delete it for a miss")
    (header_line, cells), *body = rows
    header = [name.strip().lower() for name in cells]
    steps = "scored_steps" if "scored_steps" in header else "global_step"
    columns = [_TIME_COLUMN, steps, f"validation/{metric}".lower()]
    _check_header(f"{path}, line {header_line}", header, columns)
    _check_widths(path, body, len(header))
    warnings = []
    if not text.endswith(("\n", "\r")):
        problem = f"{path}, line {rows[-1][0]}: the line has no end, so the log may be cut off"
        if header[-1] in columns:
            raise InputError(f"{problem} inside {header[-1]}. If it is whole, add a line break")
        warnings.append(problem)
    curve = Curve(*(_numbers(path, body, name, header.index(name)) for name in columns))
    _check_clock(path, body, _TIME_COLUMN, curve.seconds)
    _check_clock(path, body, steps, curve.steps)
    metric_index = header.index(columns[-1])
    if body and not any(row[metric_index].strip() for _, row in body):
        warnings.append(f"{path}: the column {columns[-1]} is empty, so the trial is a miss")
    return Log(curve, dict(zip(header, body[-1][1], strict=True)) if body else {}, warnings)


def read_measurements(path: Path) -> dict[str, np.ndarray]:
    """Every column of a training log."""
    (line, cells), *body = _split(path, read_text(path)) or [(1, [])]
    header = [name.strip() for name in cells]
    _check_header(f"{path}, line {line}", header, ["global_step"])
    _check_widths(path, body, len(header))
    return {name: _numbers(path, body, name, index) for index, name in enumerate(header)}


def _split(path: Path, text: str) -> Rows:
    """The rows that are not blank. Spreadsheets may have saved them with semicolons or tabs."""
    first_line = text[:2000].lstrip().partition("\n")[0]
    delimiter = max(",;\t", key=first_line.count)
    if '"' in text or "\r" in text:
        rows = _split_with_quotes(path, text, delimiter)
    else:  # the same result as the csv module's, in a quarter of its time
        rows = list(enumerate([line.split(delimiter) for line in text.split("\n")], start=1))
    return [row for row in rows if row[1] and (row[1][0].strip() or "".join(row[1]).strip())]


def _split_with_quotes(path: Path, text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    try:
        return [(reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: not valid CSV: {error}") from None


def _check_header(where: str, header: list[str], columns: list[str]) -> None:
    for name in columns:
        if name not in header:
            raise InputError(f"{where}: expected a header with the column '{name}'")
        if header.count(name) > 1:
            raise InputError(f"{where}: the column '{name}' is given twice")


def _check_widths(path: Path, body: Rows, width: int) -> None:
    for line, row in body:
        if len(row) != width:
            cause = "is cut off" if len(row) < width else "is too long"
            raise InputError(
                f"{path}, line {line}: the row {cause}: {len(row)} fields, for {width} columns"
            )


def _numbers(path: Path, body: Rows, name: str, index: int) -> np.ndarray:
    with suppress(ValueError):
        return np.array([float(row[index]) for _, row in body])
    return np.array([_number(f"{path}, line {line}", name, row[index]) for line, row in body])


def _number(where: str, name: str, cell: str) -> float:
    try:
        return float(cell) if cell.strip() else math.nan  # pandas writes NaN as nothing
    except ValueError:
        raise InputError(f"{where}: {name} is {cell[:40]!r}, which is not a number") from None


def _check_clock(path: Path, body: Rows, name: str, values: np.ndarray) -> None:
    sound = np.isfinite(values) & (values >= 0)
    cause = "must be a finite number, 0 or more"
    if sound.all():
        sound[1:] = values[1:] >= values[:-1]
        cause = "runs backwards. Rows must be those of one trial, in order"
    if not sound.all():
        raise InputError(f"{path}, line {body[sound.argmin()][0]}: {name} {cause}")
