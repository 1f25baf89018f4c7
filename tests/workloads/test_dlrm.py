import math
from pathlib import Path

import farmhash
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from algoperf_like._core.errors import InputError
from algoperf_like._workloads.dlrm import click_logs, flights_dlrm
from algoperf_like._workloads.dlrm.model import dot_interaction

CONFIG = flights_dlrm.config()


@pytest.fixture(scope="module")
def data():
    return flights_dlrm.load_data(CONFIG)


def test_splits_share_no_flight(data):
    rows = np.concatenate(
        [np.hstack([split["inputs"]["ids"], split["inputs"]["dense"]]) for split in data.values()]
    )
    assert len({row.tobytes() for row in rows}) == len(rows) == 327_330


def test_each_category_has_its_own_row_of_the_table(data):
    ids = data["train"]["inputs"]["ids"]
    assert np.all(ids.max(axis=0)[:-1] < ids.min(axis=0)[1:])
    assert ids.max() < CONFIG.model.table_rows


def test_trivial_metric_is_the_log_loss_of_the_base_rate(data):
    late = data["validation"]["targets"]
    expected = log_loss(late, np.full(len(late), data["train"]["targets"].mean()))
    assert flights_dlrm.trivial_metric(CONFIG, data) == pytest.approx(expected)


def test_interaction_is_the_upper_triangle_with_the_diagonal():
    vectors = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    expected = [(v @ v.T)[np.triu_indices(4)] for v in vectors]
    np.testing.assert_allclose(jax.jit(dot_interaction)(vectors), expected, atol=1e-5)


def parse(text):
    return click_logs.parse(click_logs.Lines(Path("day_0_00"), 11, text))


def line(label="0", integers=("1",) * 13, categories=("0a1b2c3d",) * 26):
    return "\t".join([label, *integers, *categories]).encode() + b"\n"


def by_the_rules(label, integers, categories):
    """One line's example, a field at a time, with the FarmHash library."""
    dense = [math.log(1 + max(int(field or 0), 0)) for field in integers]
    words = ["00000000" if field in ("", "-1") else field for field in categories]
    hashes = [farmhash.Fingerprint64(f"{word}{column}") for column, word in enumerate(words)]
    ids = [int(np.float32(h % n)) for h, n in zip(hashes, click_logs.CATEGORY_COUNTS, strict=True)]
    return float(label), dense, ids


@given(st.lists(st.binary(min_size=8, max_size=8), min_size=1), st.binary(min_size=1, max_size=7))
def test_the_hash_is_farmhashs_fingerprint(words, suffix):
    hashes = click_logs.fingerprint(np.frombuffer(b"".join(words), "<u8"), suffix)
    assert hashes.tolist() == [farmhash.Fingerprint64(word + suffix) for word in words]


MISSING = st.sampled_from(["", "-1"])
FIELDS = st.tuples(
    st.sampled_from("01"),
    st.lists(MISSING | st.integers(-3, 2**33).map(str), min_size=13, max_size=13),
    st.lists(MISSING | st.integers(0, 2**32 - 1).map("{:08x}".format), min_size=26, max_size=26),
)


@settings(max_examples=20)
@given(st.lists(FIELDS, min_size=1, max_size=3))
def test_lines_are_parsed_by_algoperfs_rules(rows):
    batch = parse(b"".join(line(*row) for row in rows))
    labels, dense, ids = zip(*(by_the_rules(*row) for row in rows), strict=True)
    np.testing.assert_array_equal(batch["targets"], labels)
    np.testing.assert_allclose(batch["inputs"]["dense"], dense, rtol=1e-6)
    np.testing.assert_array_equal(batch["inputs"]["ids"], ids)


def test_windows_line_ends_and_a_byte_order_mark_change_nothing():
    text = line("1") + line(categories=("",) * 26)
    saved = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")
    jax.tree.map(np.testing.assert_array_equal, parse(saved), parse(text))


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (b"\n", "expected 40 tab-separated fields, found 1"),
        (line()[:-30] + b"\n", "expected 40 tab-separated fields, found 37"),
        (line("2"), "field 1 must be a label, 0 or 1, not '2'"),
        (line(""), "field 1 must be a label"),
        (line(integers=("1.5",) * 13), "field 2 must be a whole number, not '1.5'"),
        (line()[:-3] + b"\n", "field 40 must be a category of 8 characters, not '0a1b2c'"),
    ],
)
def test_a_bad_line_is_named(bad, problem):
    with pytest.raises(InputError, match=f"day_0_00, line 13: {problem}"):
        parse(line() * 2 + bad + line())
