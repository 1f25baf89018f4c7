"""Keeps decompositions of stacked matrices, as in Shampoo, from hanging a CPU with several threads.

jaxlib 0.10 hands a stack's matrices to its thread pool, and waits for them on one of that pool's
threads. Once every thread waits, nothing moves. A single matrix is decomposed on the spot.
"""

import os
from collections.abc import Callable
from typing import Any

import jax

from algoperf_like._core.training.rewriting import rewritten

_DECOMPOSITIONS = {
    *("cholesky", "eig", "eigh", "geqrf", "householder_product"),
    *("lu", "qr", "svd", "triangular_solve"),
}


def without_deadlock(traced: Any) -> Any:
    one_thread = os.environ.get("PJRT_NPROC") == "1" and jax.local_device_count() == 1
    if jax.default_backend() != "cpu" or one_thread:
        return traced
    return rewritten(traced, _matrix_by_matrix)


def _matrix_by_matrix(equation: Any) -> Callable[..., Any] | None:
    if equation.primitive.name not in _DECOMPOSITIONS:
        return None
    stack = equation.invars[0].aval.shape[:-2]

    def mapped(*operands: jax.Array) -> Any:
        flat = [operand.reshape(-1, *operand.shape[len(stack) :]) for operand in operands]
        results = jax.lax.map(lambda one: equation.primitive.bind(*one, **equation.params), flat)
        return jax.tree.map(lambda result: result.reshape(stack + result.shape[1:]), results)

    return mapped if stack else None
