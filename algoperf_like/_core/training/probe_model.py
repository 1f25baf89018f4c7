"""The fixed model on which every update rule is traced, to tell what the rule does.

It has every kind of parameter, and sides from 3 to 32,768. Only its shapes are ever used.
A change to this file gives every stored submission a new identity.
"""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

_SHAPES = {
    "embed": {"embedding": (32_768, 48)},
    "conv": {"kernel": (3, 3, 8, 48), "bias": (48,)},
    "norm": {"scale": (48,), "bias": (48,)},
    "query": {"kernel": (48, 4, 12), "bias": (4, 12)},
    "key": {"kernel": (48, 48)},
    "value": {"kernel": (48, 192)},
    "out": {"kernel": (192, 384)},
    "hidden": {"kernel": (384, 1536)},
    "output": {"kernel": (1536, 10)},
}


def config() -> ConfigDict:
    """Returns the workload's config, whose budget every schedule is laid over."""
    sizes = {"step_budget": 10_000, "batch_size": 128, "eval_batch_size": 128}
    goal = {"metric": "loss", "higher_is_better": False, "loss_type": "softmax_cross_entropy"}
    return ConfigDict(sizes | goal)


class _Layer(nnx.Module):
    def __init__(self, parts: dict[str, Any]) -> None:
        for name, part in parts.items():
            is_layer = isinstance(part, dict)
            setattr(self, name, _Layer(part) if is_layer else nnx.Param(jnp.zeros(part)))

    def __call__(self, inputs: Any) -> Any:
        return inputs


def model(config: ConfigDict, rngs: nnx.Rngs) -> nnx.Module:
    """Returns a model that holds the parameters, and computes nothing."""
    return _Layer(_SHAPES)


def load_data(config: ConfigDict) -> dict[str, Any]:
    """Returns the one example that the contract asks for."""
    return {split: {"inputs": jnp.zeros((1, 1))} for split in ("train", "validation")}


def loss(config: ConfigDict, outputs: Any, batch: Any, label_smoothing: Any) -> tuple[Any, Any]:
    """Returns each example's loss and weight."""
    return outputs[:, 0], jnp.ones(len(outputs))
