"""Carries a model's small arrays between programs as one vector.

JAX spends about a microsecond on each array that enters or leaves a program. With the gradient and
the update as two programs, that alone would make a small model's step 5% slower than a fused one.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from algoperf_like._core.training.network import Tree

_MOST_PACKED_VALUES = 2**14  # above this, copying an array costs more than passing it


class Packing:
    """Between the tree of the parameters, which users' code sees, and a short list of buffers."""

    def __init__(self, shapes: Tree, apart: list[bool] | None = None) -> None:
        """`apart` marks the leaves that need a buffer of their own, however small."""
        self._leaves, self._tree = jax.tree.flatten(shapes)
        apart = apart or [False] * len(self._leaves)
        self._small = [
            leaf.size <= _MOST_PACKED_VALUES and leaf.dtype == jnp.float32 and not alone
            for leaf, alone in zip(self._leaves, apart, strict=True)
        ]
        self.apart = [False, *self._large(apart)]  # by buffer
        self.shapes: list[Any] = jax.eval_shape(self.pack, shapes)

    def pack(self, tree: Tree) -> list[jax.Array]:
        leaves = jax.tree.leaves(tree)
        # Without the barrier, XLA fuses every array's arithmetic into one slow loop.
        small = jax.lax.optimization_barrier(list(itertools.compress(leaves, self._small)))
        vector = jnp.concatenate([leaf.ravel() for leaf in small] or [jnp.zeros(1)])
        return [vector, *self._large(leaves)]

    def pack_on_host(self, tree: Tree) -> list[np.ndarray]:
        leaves = jax.tree.leaves(tree)
        small = [np.ravel(leaf) for leaf in itertools.compress(leaves, self._small)]
        return [
            np.concatenate(small or [np.zeros(1)], dtype=np.float32),
            *map(np.asarray, self._large(leaves)),
        ]

    def unpack(self, buffers: list[Any]) -> Tree:
        vector, large = buffers[0], iter(buffers[1:])
        leaves, start = [], 0
        for leaf, small in zip(self._leaves, self._small, strict=True):
            if small:
                leaves.append(vector[start : start + leaf.size].reshape(leaf.shape))
                start += leaf.size
            else:
                leaves.append(next(large))
        return jax.tree.unflatten(self._tree, leaves)

    def _large(self, values: list[Any]) -> list[Any]:
        return [value for value, small in zip(values, self._small, strict=True) if not small]
