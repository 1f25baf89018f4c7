"""Criteo's click logs as it publishes them now, in Parquet, turned back into lines of text."""

import datetime
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from algoperf_like._workloads.dlrm.click_logs import CATEGORY_COUNTS, INTEGERS
from algoperf_like.toolkit import DataError, reading, require

_FIRST_DAY = datetime.date(2015, 2, 15)
_NUMBERS = ["label", *(f"integer_feature_{n + 1}" for n in range(INTEGERS))]
_CATEGORIES = [f"categorical_feature_{n + 1}" for n in range(len(CATEGORY_COUNTS))]
_ROWS_AT_A_TIME = 65_536


def pattern(day: int) -> str:
    """The files of a day, counted from 0."""
    return f"day={_FIRST_DAY + datetime.timedelta(day)}/*.parquet"


def count_rows(paths: Sequence[Path]) -> int:
    """Reads only each file's footer, and checks its columns."""
    parquet, rows = require("pyarrow.parquet", extra="criteo"), 0
    for path in paths:
        with reading(path), parquet.ParquetFile(path) as file:
            names = file.schema_arrow.names
            rows += file.metadata.num_rows
        for name in _NUMBERS + _CATEGORIES:
            if names.count(name) != 1:
                raise DataError(f"{path} must have one column '{name}'")
    return rows


def lines(paths: Sequence[Path]) -> Iterator[bytes]:
    parquet, csv = (require(f"pyarrow.{name}", extra="criteo") for name in ("parquet", "csv"))
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for path in paths:
        with reading(path), parquet.ParquetFile(path) as file:
            first = 1
            for batch in file.iter_batches(_ROWS_AT_A_TIME, columns=_NUMBERS + _CATEGORIES):
                text = io.BytesIO()
                csv.write_csv(_checked(batch, path, first), text, options)
                text.seek(0)
                yield from text
                first += len(batch)


def _checked(batch: Any, path: Path, first: int) -> Any:
    """The columns in the text's order. A fault is named here, since the text's would mislead."""
    arrow, compute = require("pyarrow", extra="criteo"), require("pyarrow.compute", extra="criteo")

    def cast(name: str, kind: Any, wanted: str) -> Any:
        try:
            return batch.column(name).cast(kind)
        except (arrow.ArrowInvalid, arrow.ArrowNotImplementedError) as error:
            raise DataError(f"{path}: the column '{name}' must hold {wanted}: {error}") from None

    def refuse_unless(valid: Any, name: str, wanted: str) -> None:
        if (row := compute.index(valid, False).as_py()) >= 0:
            found = batch.column(name)[row].as_py()
            raise DataError(f"{path}, row {first + row}: {name} must be {wanted}, not {found!r}")

    columns = {name: cast(name, arrow.int64(), "whole numbers") for name in _NUMBERS}
    refuse_unless(compute.is_in(columns["label"], arrow.array([0, 1])), "label", "0 or 1")
    for name in _CATEGORIES:
        columns[name] = cast(name, arrow.string(), "text")
        valid = compute.is_in(compute.binary_length(columns[name]), arrow.array([0, 8, None]))
        refuse_unless(valid, name, "8 characters or missing")
    return arrow.record_batch(columns)
