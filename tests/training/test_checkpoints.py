import jax.numpy as jnp
import pytest

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import FORMAT_VERSION
from algoperf_like._core.training.checkpoints import Checkpoints


def restored(folder, progress, shapes):
    checkpoints = Checkpoints(folder)
    try:
        checkpoints.save(3, {"params": [jnp.arange(2.0)]}, progress)
        checkpoints.wait()
        return checkpoints.restore(lambda step: shapes)
    finally:
        checkpoints.close()


def test_a_checkpoint_carries_its_version(tmp_path):
    step, arrays, progress = restored(tmp_path, {"a": 1}, {"params": [jnp.zeros(2)]})
    assert (step, arrays["params"][0].tolist()) == (3, [0, 1])
    assert progress == {"format_version": FORMAT_VERSION, "a": 1}


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (FORMAT_VERSION + 1, "checkpoints: format_version .* is newer"),
        (FORMAT_VERSION, "Delete it"),
    ],
)
def test_a_newer_format_is_not_taken_for_damage(tmp_path, version, message):
    with pytest.raises(InputError, match=message):
        restored(tmp_path, {"format_version": version}, {"other": [jnp.zeros(2)]})
