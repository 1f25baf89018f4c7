"""Activation functions by name, so that a variant can choose one in a config."""

from collections.abc import Callable
from functools import partial

import jax

Activation = Callable[[jax.Array], jax.Array]

ACTIVATIONS: dict[str, Activation] = {
    "gelu": jax.nn.gelu,  # the tanh approximation, as in AlgoPerf
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=0.2),
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "tanh": jax.nn.tanh,
}


def activation(name: str) -> Activation:
    """The function called `name`."""
    if name not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}; got {name!r}")
    return ACTIVATIONS[name]
