"""Small layers that several models share."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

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
# Up to here, XLA's CPU convolution is 1.5 to 3 times slower than a matrix product of patches.
_FEW_CHANNELS = 8


def activation(name: str) -> Activation:
    """The function called `name`."""
    if name not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}; got {name!r}")
    return ACTIVATIONS[name]


class Standardise(nnx.Module):
    """By `config.pixel_mean` and `config.pixel_std`, for all channels or for each."""

    def __init__(self, config: ConfigDict) -> None:
        self.mean, self.std = tuple(config.pixel_mean), tuple(config.pixel_std)

    def __call__(self, images: jax.Array) -> jax.Array:
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return (images.astype(np.float32) - mean) / std


class Conv(nnx.Module):
    """A square convolution without bias, channels last, with a LeCun-normal kernel.

    `padding` is the zeros on each side; None pads as XLA's SAME does.
    """

    def __init__(
        self,
        fan_in: int,
        fan_out: int,
        size: int,
        stride: int = 1,
        padding: int | None = None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride, self.padding = stride, padding
        shape = (size, size, fan_in, fan_out)
        self.kernel = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), shape))

    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.kernel[...]
        size, _, fan_in, fan_out = kernel.shape
        strides = (self.stride, self.stride)
        if self.padding is None:
            pads = jax.lax.padtype_to_pads(x.shape[1:3], (size, size), strides, "SAME")
        else:
            pads = [(self.padding, self.padding)] * 2

        def convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
            layout = ("NHWC", "HWIO", "NHWC")
            return jax.lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=layout)

        def product(x: jax.Array, kernel: jax.Array) -> jax.Array:
            padded = jnp.pad(x, [(0, 0), *pads, (0, 0)])
            return _patches(padded, size, self.stride) @ kernel.reshape(-1, fan_out)

        if size == self.stride == 1:
            return product(x, kernel)
        if fan_in <= _FEW_CHANNELS:
            return jax.lax.platform_dependent(x, kernel, cpu=product, default=convolution)
        return convolution(x, kernel)


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Each window's values along the last axis, ordered by row, column and channel."""
    for axis in (2, 1):
        span = x.shape[axis] - size + 1
        shifts = [jax.lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(size)]
        x = jnp.concatenate(shifts, axis=-1)
    return x
