import jax
import numpy as np
import pytest
from sklearn.metrics import log_loss

from workloads.dlrm import flights_dlrm
from workloads.dlrm.model import dot_interaction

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
