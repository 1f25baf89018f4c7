"""Criteo's 24 compressed days. No package has real lines, so these are drawn in their format."""

import datetime
import gzip
import math

import numpy as np
import pyarrow as pa
from pyarrow import parquet

SMALL_MODEL = {
    "model.table_rows": 64,
    "model.embedding_width": 4,
    "model.bottom": (4,),
    "model.top": (8,),
    "batch_size": 96,
    "eval_batch_size": 128,
}
DAY_LINES, FILE_LINES, TEST_FILES = 1000, 400, 1


def lines(count, seed):
    """A click is likelier where the first integer is high."""
    rng = np.random.default_rng(seed)
    integers = rng.lognormal(2, 2, (count, 13)).astype(int) - 1
    clicks = rng.random((count, 1)) < np.where(integers[:, :1] > 20, 0.5, 0.03)
    digits = rng.bytes(4 * 26 * count).hex().encode()
    fields = np.hstack([clicks, integers]).astype("S8")
    fields = np.hstack([fields, np.frombuffer(digits, "S8").reshape(count, 26)])
    fields[:, 1:][rng.random((count, 39)) < 0.12] = b""
    return [b"\t".join(row) + b"\n" for row in fields.tolist()]


def write_raw(raw, scale=1):
    raw.mkdir(parents=True, exist_ok=True)
    day_lines, file_lines = DAY_LINES * scale, FILE_LINES * scale
    for day in range(24):
        (raw / f"day_{day}.gz").write_bytes(gzip.compress(b"".join(lines(day_lines, day)), 1))
    return {
        "lines_per_file": file_lines,
        "train_files": 23 * math.ceil(day_lines / file_lines),
        "train_examples": 23 * day_lines,
        "eval_train_examples": 500,
        "test_examples": TEST_FILES * file_lines,
        "validation_examples": day_lines - TEST_FILES * file_lines,
    }


def table(lines):
    """With the columns that Criteo publishes."""
    names = [f"integer_feature_{n}" for n in range(1, 14)]
    names += [f"categorical_feature_{n}" for n in range(1, 27)]
    fields = zip(*(line.decode().removesuffix("\n").split("\t") for line in lines), strict=True)
    columns = [[field or None for field in column] for column in fields]
    columns[:14] = [pa.array([f and int(f) for f in column], pa.int32()) for column in columns[:14]]
    return pa.table(columns, names=["label", *names])


def write_parquet(folder):
    """The days of `write_raw`, in two files each."""
    for day in range(24):
        place = folder / f"day={datetime.date(2015, 2, 15) + datetime.timedelta(day)}"
        place.mkdir(parents=True)
        whole = table(lines(DAY_LINES, day))
        for part, rows in enumerate((whole[:300], whole[300:])):
            parquet.write_table(rows, place / f"part-{part:05}-99c339d5.c000.snappy.parquet")
