"""All that a finished trial stored, for writing it again in another tool's format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.trial import (
    EVALUATIONS_FILE,
    MEASUREMENTS_FILE,
    RESULT_FILE,
    Evaluation,
    TrialResult,
    read_point,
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
        read_point(folder),
        _rows(folder / EVALUATIONS_FILE),
        _rows(folder / MEASUREMENTS_FILE),
        result,
        (folder / RESULT_FILE).stat().st_mtime,
    )


def _rows(path: Path) -> list[dict[str, float]]:
    # Imported late, since it brings NumPy, which `run --help` must not wait for.
    from algoperf_like._core.records.evaluations import read_rows

    return read_rows(path) if path.exists() else []
