import gzip
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from algoperf_like._core.errors import InputError
from algoperf_like._workloads.dlrm import click_logs, log_parquet, log_stream
from tests.full_size.journey import check_iterator, load, through_data_and_run
from tests.full_size.samples import criteo1tb as samples


@pytest.fixture(scope="module")
def as_algoperf_leaves_it(tmp_path_factory):
    """The days, cut as `split -l` cuts them, with the compressed ones left beside them."""
    folder = tmp_path_factory.mktemp("criteo")
    overrides = samples.write_raw(folder)
    for day in range(24):
        lines = day_lines(folder, day)
        for part, start in enumerate(range(0, len(lines), samples.FILE_LINES)):
            text = b"".join(lines[start : start + samples.FILE_LINES])
            (folder / f"day_{day}_{part:02}").write_bytes(text)
    return folder, overrides


@pytest.fixture
def workload(as_algoperf_leaves_it, tmp_path):
    folder, overrides = as_algoperf_leaves_it
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    return load("criteo1tb", overrides, tmp_path)


def day_lines(folder, day):
    return gzip.decompress((folder / f"day_{day}.gz").read_bytes()).splitlines(keepends=True)


def ids_of(lines):
    return click_logs.parse(click_logs.Lines(Path(), 1, b"".join(lines)))["inputs"]["ids"]


@pytest.mark.slow
def test_it_goes_through_data_and_run(cli, tmp_path):
    overrides, last = through_data_and_run(cli, tmp_path, "criteo1tb", samples)
    counts = [int(last[f"{split}/num_examples"]) for split in ("train", "validation", "test")]
    assert counts == [500, 600, 400]
    check_iterator("criteo1tb", overrides, tmp_path / "data", batch_size=700)


def test_the_last_day_is_the_test_split_and_then_the_validation_split(workload, tmp_path):
    workload.check_data()
    data = workload.call("load_data")
    batches = [batch for split in ("test", "validation") for batch in data[split].batches(250)]
    assert [len(batch["targets"]) for batch in batches] == [250, 150, 250, 250, 100]
    ids = np.concatenate([batch["inputs"]["ids"] for batch in batches])
    np.testing.assert_array_equal(ids, ids_of(day_lines(tmp_path, 23)))


def test_each_epoch_has_every_training_line_once_in_a_new_order(workload, tmp_path, monkeypatch):
    monkeypatch.setattr(log_stream, "_BLOCK_LINES", 300)  # so that a file takes two blocks
    expected = ids_of(line for day in range(23) for line in day_lines(tmp_path, day))
    iterator = workload.call("train_iterator", 0, len(expected), slice(None))
    first, second = (next(iterator)["inputs"]["ids"] for _ in range(2))
    assert not np.array_equal(first, second)
    for epoch in (first, second):
        assert sorted(map(bytes, epoch)) == sorted(map(bytes, expected))


@pytest.mark.parametrize(
    ("name", "bytes_kept", "problem"),
    [
        ("day_4_01", None, "day_4_01 is missing"),
        ("day_4_02", None, "'train' in .* has 68 files, not 69"),
        ("day_23_00", None, "day_23_00 is missing"),
        ("day_23_02", 5000, "day_23_02 is cut off"),
    ],
)
def test_the_quick_check_names_a_bad_file(workload, tmp_path, name, bytes_kept, problem):
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:bytes_kept]) if bytes_kept else path.unlink()
    with pytest.raises(InputError, match=f"{problem}.*algoperf-like data"):
        workload.check_data()


def test_a_lost_line_and_a_bad_line_are_named_when_read(workload, tmp_path):
    path = tmp_path / "day_23_01"
    lines = path.read_bytes().splitlines(keepends=True)
    for kept, problem in (
        (lines[1:], "'validation' has 599 examples, not 600"),
        ([*lines[:300], b"1\t2\n", *lines[301:]], "day_23_01, line 301: expected 40"),
    ):
        path.write_bytes(b"".join(kept))
        with pytest.raises(InputError, match=problem):
            list(workload.call("load_data")["validation"].batches(128))
        with pytest.raises(InputError, match=problem):
            workload.call("data_set").verify(tmp_path)


def test_a_cut_off_day_leaves_nothing_prepared(workload, tmp_path):
    path = tmp_path / "day_5.gz"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"day_5\.gz cannot be read"):
        workload.call("data_set").prepare(tmp_path / "data", tmp_path)
    assert not (tmp_path / "data/criteo1tb").exists()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    samples.write_parquet(folder / "data")
    return folder


@pytest.mark.parametrize("place", [".", "data"])
def test_parquet_gives_the_files_that_the_text_does(
    as_algoperf_leaves_it, published, tmp_path, capsys, place
):
    theirs, overrides = as_algoperf_leaves_it
    load("criteo1tb", overrides, tmp_path).call("data_set").prepare(tmp_path, published / place)
    ours = {path.name: path.read_bytes() for path in (tmp_path / "criteo1tb").glob("day_*")}
    assert ours == {path.name: path.read_bytes() for path in theirs.glob("day_*_*")}
    assert "may not be in the order" in capsys.readouterr().err


def test_an_unfinished_download_is_refused_at_once(as_algoperf_leaves_it, published, tmp_path):
    raw, overrides = shutil.copytree(published, tmp_path / "raw"), as_algoperf_leaves_it[1]

    def prepare(**more):
        load("criteo1tb", overrides | more, tmp_path).call("data_set").prepare(tmp_path, raw)

    first, second = sorted(raw.glob("data/day=2015-02-20/*"))
    first.unlink()
    with pytest.raises(InputError, match=r"22,700 training rows.*train_examples=22700 accepts"):
        prepare()
    second.write_bytes(second.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{second.name} cannot be read"):
        prepare()
    second.unlink()
    with pytest.raises(InputError, match=r"lacks data/day=2015-02-20/\*\.parquet\. Get them"):
        prepare()


def rewritten(tmp_path, table):
    parquet.write_table(table, path := tmp_path / "a.parquet")
    log_parquet.count_rows([path])
    return list(log_parquet.lines([path]))


def test_parquet_that_another_program_saved_again_gives_the_same_lines(tmp_path):
    lines = samples.lines(50, 0)
    frame = samples.table(lines).to_pandas()  # integers with gaps become floats
    frame = frame.astype({"label": bool, "categorical_feature_2": "category"}).assign(day=3)
    frame["categorical_feature_3"] = frame["categorical_feature_3"].fillna("")
    assert rewritten(tmp_path, pa.Table.from_pandas(frame.iloc[:, ::-1])) == lines


@pytest.mark.parametrize(
    ("name", "values", "problem"),
    [
        ("label", None, "must have one column 'label'"),
        ("label", [0, 1, None], "row 3: label must be 0 or 1, not None"),
        ("label", [0, 2, 1], "row 2: label must be 0 or 1, not 2"),
        ("integer_feature_4", [1, 2.5, 3], "'integer_feature_4' must hold whole numbers"),
        ("categorical_feature_26", [None, "", "abc"], "row 3: categorical_feature_26 must be 8"),
        ("categorical_feature_1", [[1], [2], [3]], "'categorical_feature_1' must hold text"),
        ("categorical_feature_1", ["1234\t678"] * 3, "cannot be read"),
    ],
)
def test_a_bad_parquet_column_is_named(tmp_path, monkeypatch, name, values, problem):
    monkeypatch.setattr(log_parquet, "_ROWS_AT_A_TIME", 2)
    table = samples.table(samples.lines(3, 0)).drop_columns(name)
    with pytest.raises(InputError, match=f"a.parquet.*{problem}"):
        rewritten(tmp_path, table.append_column(name, [values]) if values else table)
