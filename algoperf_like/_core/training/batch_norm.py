"""Batch-norm statistics for weights that were never trained at, such as an average."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from algoperf_like._core.training.objective import Leaves

_BATCHES = 4


def refit_statistics(
    state_after: Callable[[Leaves, int], Leaves], state: Leaves, step: int, batches: int = _BATCHES
) -> Leaves:
    """The mean statistics of the last few training batches, under the weights of `state_after`.

    A pass turns a running statistic s into m·s + (1 - m)·b. So a pass from 0 gives (1 - m)·b, and
    one from 1 gives m more, which yields the batch's own b whatever the model and its momentum.
    State that is no running average (m = 1) is kept.
    """
    steps = [max(step - back, 0) for back in range(1, batches + 1)]
    from_zero = [state_after(_filled(state, np.float32(0)), past) for past in steps]
    from_one = state_after(_filled(state, np.float32(1)), steps[0])
    return _solve(state, from_zero, from_one)


def _is_float(leaf: jax.Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


@jax.jit
def _filled(state: Leaves, value: jax.Array) -> Leaves:
    return [jnp.full_like(leaf, value) if _is_float(leaf) else leaf for leaf in state]


@jax.jit
def _solve(state: Leaves, from_zero: list[Leaves], from_one: Leaves) -> Leaves:
    def solve(old: jax.Array, one: jax.Array, *zeros: jax.Array) -> jax.Array:
        if not _is_float(old):
            return old
        batch_weight = 1 - (one - zeros[0])
        # Stochastic depth skips a layer in some passes, which then leave it at 0.
        passes = jnp.maximum(sum(jnp.any(zero != 0) for zero in zeros), 1)
        return jnp.where(batch_weight > 1e-5, sum(zeros) / passes / batch_weight, old)

    return jax.tree.map(solve, state, from_one, *from_zero)
