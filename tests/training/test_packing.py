import jax
import numpy as np
import pytest

from algoperf_like._core.training.packing import Packing

SMALL = {"a": np.float32(3), "b": np.arange(6, dtype=np.float32).reshape(2, 3)}
OTHERS = {"ab": np.ones((200, 200), np.float32), "c": np.arange(2, dtype=np.float16)}


@pytest.mark.parametrize(("tree", "buffers"), [(SMALL, 1), (OTHERS, 3), (SMALL | OTHERS, 3)])
def test_only_small_arrays_are_packed_and_all_come_back(tree, buffers):
    packing = Packing(tree)
    packed = packing.pack(tree)
    assert len(packed) == buffers
    for name, array in jax.device_get(packing.unpack(packed)).items():
        np.testing.assert_array_equal(array, tree[name], strict=True)
