"""Mixed precision for any model: its matrix products and convolutions run in 16 bits.

Weights, sums, norms and the loss stay float32. The model's trace is rewritten, so it needs no dtype
arguments, and a product that names a precision of its own keeps it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from algoperf_like._core.training.rewriting import rewritten

_PRODUCTS = ("dot_general", "conv_general_dilated")


def in_16_bits(function: Callable[..., Any], dtype: str = "bfloat16") -> Callable[..., Any]:
    def lowered(*arguments: Any) -> Any:
        with jax.default_matmul_precision(None):
            traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        narrow = rewritten(traced, partial(_narrowed, dtype))
        leaves = core.jaxpr_as_fun(narrow)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return lowered


def _narrowed(dtype: str, equation: Any) -> Callable[..., jax.Array] | None:
    if (
        equation.primitive.name not in _PRODUCTS
        or equation.params["precision"] is not None
        or any(atom.aval.dtype != jnp.float32 for atom in equation.invars)
    ):
        return None

    def product(*factors: jax.Array) -> jax.Array:
        params = equation.params | {"preferred_element_type": jnp.dtype(dtype)}
        narrow = (factor.astype(dtype) for factor in factors)
        return equation.primitive.bind(*narrow, **params).astype(jnp.float32)

    return product
