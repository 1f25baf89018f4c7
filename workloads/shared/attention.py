"""Multi-head attention and sinusoidal positions."""

import jax
import numpy as np
from flax import nnx

from algoperf_like.toolkit import attention

_XAVIER = nnx.initializers.xavier_uniform()


class Attention(nnx.Module):
    """Multi-head attention, with each projection stored as a matrix.

    Calling it is the usual attention. A model that changes the queries or caches the keys
    composes `queries`, `keys_values` and `attend` itself. Between those, arrays have the shape
    [batch, heads, length, head width].
    """

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        use_bias: bool = True,
        kernel_init: nnx.Initializer = _XAVIER,
        out_init: nnx.Initializer | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        def projection(init: nnx.Initializer) -> nnx.Linear:
            return nnx.Linear(width, width, use_bias=use_bias, kernel_init=init, rngs=rngs)

        self.heads = heads
        self.query = projection(kernel_init)
        self.key = projection(kernel_init)
        self.value = projection(kernel_init)
        self.out = projection(out_init or kernel_init)

    def __call__(
        self, x: jax.Array, context: jax.Array | None = None, mask: jax.Array | None = None
    ) -> jax.Array:
        """`x` [batch, length, width] attends to `context`, which defaults to `x` itself."""
        keys, values = self.keys_values(x if context is None else context)
        return self.attend(self.queries(x), keys, values, mask)

    def queries(self, x: jax.Array) -> jax.Array:
        """The queries of `x`, divided by the square root of the head width."""
        queries = self._split_heads(self.query(x))
        return queries * queries.shape[-1] ** -0.5

    def keys_values(self, context: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The keys and the values of `context`."""
        return self._split_heads(self.key(context)), self._split_heads(self.value(context))

    def attend(
        self,
        queries: jax.Array,
        keys: jax.Array,
        values: jax.Array,
        mask: jax.Array | None = None,
        causal: bool = False,
    ) -> jax.Array:
        """Mixes the values and projects them to [batch, length, width].

        `mask` broadcasts to [batch, heads, queries, keys] and is True where attention is allowed.
        """
        mixed = attention(queries, keys, values, mask, causal=causal).swapaxes(1, 2)
        return self.out(mixed.reshape(*mixed.shape[:2], -1))

    def _split_heads(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)


def sinusoidal_positions(length: int, width: int) -> np.ndarray:
    """A [length, width] table: sines, then cosines, at frequencies from 1 down to 1/10,000."""
    angles = np.outer(np.arange(length), np.geomspace(1.0, 1e-4, width // 2))
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)
