"""What a model is told about the pass that it is running."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp


class Mode:
    """The second argument of every model: training or evaluation, dropout, and randomness.

    The rate is traced, so that one compiled gradient serves every `dropout_rate` above 0. A rate
    of None compiles dropout away.
    """

    def __init__(
        self,
        train: bool = False,
        key: jax.Array | None = None,
        dropout_rate: jax.Array | float | None = None,
    ) -> None:
        self.train = train
        self._key = key
        self._dropout_rate = dropout_rate
        self._keys_drawn = 0

    def key(self) -> jax.Array:
        """A new random key. The n-th call in a pass gives the same key on every rerun."""
        if self._key is None:
            raise ValueError("mode.key() exists only in training: check mode.train first")
        self._keys_drawn += 1
        return jax.random.fold_in(self._key, self._keys_drawn)

    def dropout(self, x: jax.Array, broadcast_dims: Sequence[int] = ()) -> jax.Array:
        """Dropout at the trial's rate, with one mask shared along `broadcast_dims`."""
        if not self.train or self._dropout_rate is None:
            return x
        keep = 1.0 - self._dropout_rate
        shared = {axis % x.ndim for axis in broadcast_dims}
        shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
        return jnp.where(jax.random.bernoulli(self.key(), keep, shape), x / keep, 0.0)
