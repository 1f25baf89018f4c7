"""What the programs of a full-size step hold and send, when they are compiled for a GPU."""

import re

import jax
import numpy as np
import pytest
from flax import nnx

from algoperf_like._core.contracts.workload import Workload, find_workload
from algoperf_like._core.errors import InputError
from algoperf_like._core.training.network import count_bytes
from algoperf_like._workloads.shared.layers import Conv
from benchmarks import gpu_step
from tests.support import give_up


@pytest.fixture(scope="module")
def compiler():
    try:
        pool = gpu_step.compiling_pool()
    except InputError as error:
        give_up(str(error))
    with pool:
        yield pool


@pytest.mark.slow
def test_a_language_model_in_bfloat16_has_no_attention_weights(compiler):
    small = ("model.layers", 1), ("model.vocabulary", 256), ("model.length", 384)
    _, program = gpu_step.ask(compiler, "language_model", True, small)
    assert set(re.findall(r'"__cudnn\$(\w+)"', program)) == {"fmhaSoftmax", "fmhaSoftmaxBackward"}
    assert "384,384]" not in program
    buffers = program[program.index("\nENTRY") :]
    assert "bf16[64,384,4096]" in buffers and "f32[64,384,4096]" not in buffers


@pytest.mark.slow
def test_criteo_sends_the_rows_that_it_looks_up_and_not_its_table(compiler):
    looked_up = 262_144 // 8 * 26 * 128 * 4  # by a device
    there_and_back = 2 * looked_up * 7 / 8
    sent = gpu_step.ask(compiler, "between_devices", "v100", 8, False)
    assert there_and_back < sent < 1.1 * there_and_back


def test_imagenet_is_sent_as_bytes_and_mixed_on_the_device():
    for name in ("imagenet_vit", "imagenet_resnet", "imagenet_top5"):
        workload = Workload(find_workload(name))
        workload.config.mixup_alpha = 20.0
        batch = workload.call("example_batch", 3)
        assert count_bytes(batch) == 3 * (224 * 224 * 3 + 8)
        mixed, weight = workload.call("augment_on_device", batch, None), batch["mixup_weight"][0]
        expected = weight * batch["inputs"] + (1 - weight) * batch["inputs"][[2, 0, 1]]
        np.testing.assert_allclose(mixed["inputs"], expected, rtol=1e-6)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_a_cpu_convolves_by_a_product_of_patches(platform):
    convolve = jax.jit(lambda x: Conv(3, 4, 3, rngs=nnx.Rngs(0))(x))
    lowered = convolve.trace(np.ones((1, 5, 5, 3), "f4")).lower(lowering_platforms=(platform,))
    assert ("stablehlo.convolution" in lowered.as_text()) == (platform != "cpu")
