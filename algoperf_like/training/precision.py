"""Mixed precision for any model: its matrix products and convolutions run in 16 bits.

Weights, sums, norms and the loss stay float32. The model's trace is rewritten, so it needs no dtype
arguments, and a product that names a precision of its own keeps it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

_PRODUCTS = ("dot_general", "conv_general_dilated")


def in_16_bits(function: Callable[..., Any], dtype: str = "bfloat16") -> Callable[..., Any]:
    def lowered(*arguments: Any) -> Any:
        with jax.default_matmul_precision(None):
            traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        leaves = core.jaxpr_as_fun(_rewritten(traced, dtype))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return lowered


def _rewritten(value: Any, dtype: str) -> Any:
    if isinstance(value, core.ClosedJaxpr):
        return core.ClosedJaxpr(_rewritten(value.jaxpr, dtype), value.consts)
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_rewritten_equation(e, dtype) for e in value.eqns])
    return tuple(_rewritten(item, dtype) for item in value) if type(value) is tuple else value


def _rewritten_equation(equation: Any, dtype: str) -> Any:
    operands = [atom.aval for atom in equation.invars]
    if (
        equation.primitive.name not in _PRODUCTS
        or equation.params["precision"] is not None
        or any(operand.dtype != jnp.float32 for operand in operands)
    ):
        return equation.replace(
            params={k: _rewritten(v, dtype) for k, v in equation.params.items()}
        )

    def product(*factors: jax.Array) -> jax.Array:
        params = equation.params | {"preferred_element_type": jnp.dtype(dtype)}
        narrow = (factor.astype(dtype) for factor in factors)
        return equation.primitive.bind(*narrow, **params).astype(jnp.float32)

    (call,) = jax.make_jaxpr(jax.jit(product))(*operands).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
