"""SpecAugment (Park et al., 2019), without time warping."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp


@dataclass(frozen=True)
class SpecAugment:
    """Zeroes bands of frames and of feature bins, with uniform widths and positions."""

    time_masks: int
    max_time_share: float  # of the unpadded length
    frequency_masks: int
    max_frequency_bins: int

    def __call__(self, frames: jax.Array, lengths: jax.Array, key: jax.Array) -> jax.Array:
        batch, length, bins = frames.shape
        # Drawn flat, which XLA compiles several times faster on a CPU.
        draws = jax.random.uniform(key, (2 * batch * (self.time_masks + self.frequency_masks),))
        draws = draws.reshape(2, batch, -1, 1)
        for_time, for_frequency = jnp.split(draws, [self.time_masks], axis=2)
        lengths = lengths[:, None, None]
        in_time = _bands(for_time, self.max_time_share * lengths, lengths, length)
        in_frequency = _bands(for_frequency, self.max_frequency_bins, bins, bins)
        return jnp.where(in_time[:, :, None] | in_frequency[:, None, :], 0.0, frames)


def _bands(
    draws: jax.Array, max_width: jax.Array | int, extent: jax.Array | int, size: int
) -> jax.Array:
    """A [batch, size] mask of the union of bands, each within the first `extent` positions."""
    width = jnp.floor(draws[0] * max_width)
    start = jnp.floor(draws[1] * (extent - width + 1))
    position = jnp.arange(size)
    return ((start <= position) & (position < start + width)).any(axis=1)
