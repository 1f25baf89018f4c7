"""The full-size models, which are the mini ones at another size, against AlgoPerf's counts."""

import importlib
import math

import jax
import pytest
from flax import nnx
from ml_collections import ConfigDict

# Per mini workload, the published counts of its twin and of the twin's variants.
PUBLISHED = {
    "dlrm.flights_dlrm": {
        "base": 539_267_457,
        "layernorm": 539_275_137,
        "embed_init": 539_267_457,
        "resnet": 538_121_473,
    },
    "resnet.fashion_resnet": dict.fromkeys(["base", "silu", "gelu", "large_bn_init"], 25_557_032),
    "unet.brain_unet": {
        "base": 7_756_097,
        "model_size": 7_692_929,
        "tanh": 7_756_097,
        "layernorm": 7_761_985,
    },
    "gnn.b3db_gnn": dict.fromkeys(["base", "gelu", "silu"], 3_554_176) | {"model_size": 2_571_648},
    "vit.fashion_vit": {
        "base": 22_122_472,
        "glu": 50_452_456,
        "post_ln": 22_121_704,
        "map": 23_896_552,
    },
}
CASES = [(name, variant) for name, counts in PUBLISHED.items() for variant in counts]


def modules(name):
    family = name.partition(".")[0]
    return (importlib.import_module(f"workloads.{m}") for m in (name, f"{family}.full_size"))


@pytest.mark.parametrize(("name", "variant"), CASES)
def test_full_size_model_has_the_published_parameter_count(name, variant):
    mini, full_size = modules(name)
    config = ConfigDict({"model": full_size.model_config()}).lock()
    config.update_from_flattened_dict(full_size.variants.get(variant, {}))
    model = nnx.eval_shape(lambda: mini.model(config, nnx.Rngs(0)))
    leaves = jax.tree.leaves(nnx.state(model, nnx.Param))
    assert sum(math.prod(leaf.shape) for leaf in leaves) == PUBLISHED[name][variant]


@pytest.mark.parametrize("name", PUBLISHED)
def test_both_sizes_have_the_same_three_variants(name):
    mini, full_size = modules(name)
    assert set(mini.variants) == set(full_size.variants) == set(PUBLISHED[name]) - {"base"}
    assert len(mini.variants) == 3
