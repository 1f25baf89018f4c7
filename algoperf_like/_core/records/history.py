"""All that a finished trial stored, for writing it again in another tool's format."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import read_json, read_text
from algoperf_like._core.records.trial import (
    EVALUATIONS_FILE,
    HPARAMS_FILE,
    MEASUREMENTS_FILE,
    RESULT_FILE,
    Evaluation,
    TrialResult,
    read_result,
)


@dataclass(frozen=True)
class History:
    hparams: dict[str, Any]
    evaluations: list[Evaluation]
    measurements: list[dict[str, float]]  # of single steps, if `--log_every` asked for them
    result: TrialResult
    ended: float  # Unix time

    @property
    def began(self) -> float:
        """As if the trial had never been interrupted: its clock knows nothing of the gaps."""
        return self.ended - sum(self.result.clocks.values())


def read_history(folder: Path) -> History:
    result = read_result(folder)
    if result is None:
        raise InputError(f"{folder}: the trial has not finished")
    return History(
        read_json(folder / HPARAMS_FILE),
        _rows(folder / EVALUATIONS_FILE),
        _rows(folder / MEASUREMENTS_FILE),
        result,
        (folder / RESULT_FILE).stat().st_mtime,
    )


def _rows(path: Path) -> list[dict[str, float]]:
    """Without the empty cells: only a trial's last evaluation has the test split's columns."""
    if not path.exists():
        return []
    text = read_text(path)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
    try:
        rows = [{name: float(cell) for name, cell in row.items() if cell != ""} for row in reader]
    except (csv.Error, TypeError, ValueError):
        raise InputError(f"{path}, line {reader.line_num}: expected a row of numbers") from None
    return [row for row in rows if row]
