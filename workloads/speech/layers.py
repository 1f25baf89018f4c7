"""The layers that both speech models use.

Activations have the shape [batch, time, width]. A mask is [batch, time, 1], and False for padding.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from algoperf_like._workloads.shared.layers import activation
from algoperf_like.toolkit import Mode

XAVIER = nnx.initializers.xavier_uniform()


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


def dense(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, kernel_init=XAVIER, rngs=rngs)


class LayerNorm(nnx.Module):
    """The scale is stored as an offset from 1, so weight decay pulls it towards 1."""

    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.zeros(width))
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x - x.mean(axis=-1, keepdims=True)
        x *= jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)
        return x * (1.0 + self.scale[...]) + self.bias[...]


class BatchNorm(nnx.Module):
    """Batch norm over the unpadded frames. The scale is stored as an offset from 1."""

    def __init__(self, width: int, momentum: float) -> None:
        self.momentum = momentum
        self.scale = nnx.Param(jnp.zeros(width))
        self.bias = nnx.Param(jnp.zeros(width))
        self.mean = nnx.BatchStat(jnp.zeros(width))
        self.var = nnx.BatchStat(jnp.ones(width))

    def __call__(self, x: jax.Array, mask: jax.Array, mode: Mode) -> jax.Array:
        if mode.train:
            weights = mask / jnp.maximum(mask.sum(), 1)
            mean = jnp.sum(x * weights, axis=(0, 1))
            var = jnp.sum(jnp.square(x - mean) * weights, axis=(0, 1))
            for average, value in ((self.mean, mean), (self.var, var)):
                average[...] += (1.0 - self.momentum) * (value - average[...])
        else:
            mean, var = self.mean[...], self.var[...]
        gain = (1.0 + self.scale[...]) * jax.lax.rsqrt(var + 1e-3)
        return ((x - mean) * gain + self.bias[...]) * mask


class HalvingConv(nnx.Module):
    """A 3x3 convolution of [batch, time, bins, channels], with stride 2 and SAME padding."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(XAVIER(rngs.params(), (3, 3, inputs, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: jax.Array) -> jax.Array:
        batch, length, bins, channels = x.shape
        kernel, row = self.kernel[...], bins * channels
        if bins > 16 or length % 2:
            layout = "NHWC", "HWIO", "NHWC"
            x = jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=layout)
            return x + self.bias[...]

        # With few bins, a banded matrix over whole frames is about 4x faster on a CPU.
        centres = np.arange(1 - bins % 2, bins, 2)
        taps = np.arange(bins)[:, None, None] == centres[:, None] + np.arange(-1, 2)
        with jax.named_scope("flops_0_of_1"):  # for `measure`, which counts the model's own alone
            band = jnp.einsum("bnj,ijco->ibcno", taps.astype(np.float32), kernel)
        band = band.reshape(3 * row, -1)
        pairs = x.reshape(batch, length // 2, 2 * row)
        following = jnp.pad(pairs[:, 1:, :row], ((0, 0), (0, 1), (0, 0)))
        with jax.named_scope(f"flops_3_of_{bins}"):
            x = pairs @ band[: 2 * row] + following @ band[2 * row :]
        return x.reshape(batch, length // 2, len(centres), -1) + self.bias[...]


class Subsample(nnx.Module):
    """SpecAugment in training, two convolutions that each halve time and bins, and a projection."""

    def __init__(self, config: ConfigDict, activation_name: str, rngs: nnx.Rngs) -> None:
        self.activation, self.zero_padding = activation_name, config.zero_padding
        self.spec_augment = SpecAugment(**config.spec_augment)
        self.conv1 = HalvingConv(1, config.channels, rngs)
        self.conv2 = HalvingConv(config.channels, config.channels, rngs)
        self.project = dense(math.ceil(config.features / 4) * config.channels, config.width, rngs)

    def __call__(self, inputs: dict, mode: Mode) -> tuple[jax.Array, jax.Array]:
        """From `frames` [batch, time, features] and their `lengths`, activations and a mask."""
        x, lengths = inputs["frames"], inputs["lengths"]
        if mode.train:
            x = self.spec_augment(x, lengths, mode.key())
        mask = (jnp.arange(x.shape[1]) < lengths[:, None])[..., None]
        x = (x * mask if self.zero_padding else x)[..., None]
        for conv in (self.conv1, self.conv2):
            mask = mask[:, ::2]
            x = activation(self.activation)(conv(x)) * mask[..., None]
        return self.project(x.reshape(*x.shape[:2], -1)), mask
