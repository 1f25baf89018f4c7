"""The decoder of modded-nanogpt's optimizer track, with its first weights."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from algoperf_like.toolkit import attention

_EPSILON = float(np.finfo(np.float32).eps)  # PyTorch's default, for bfloat16 inputs too
_ATTENTION_SCALE = 0.12
_SLOWEST_FREQUENCY = 1 / 1024


def _normalised(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(jnp.square(x), axis=-1, keepdims=True) + _EPSILON)


def _rotated(x: jax.Array, scale: float = 1.0) -> jax.Array:
    """Turns entry i of a head with entry i of its second half. Half of these pairs stand still."""
    _, length, _, width = x.shape
    frequencies = np.pad(np.geomspace(1, _SLOWEST_FREQUENCY, width // 4), (0, width // 4))
    angles = np.arange(length)[:, None, None] * frequencies
    cos = np.concatenate([np.cos(angles), np.cos(angles)], axis=-1)
    sin = np.concatenate([np.sin(angles), -np.sin(angles)], axis=-1)
    # Unlike a split and a concatenation, a reversal fuses with its neighbours.
    partners = jnp.flip(x.reshape(*x.shape[:-1], 2, -1), axis=-2).reshape(x.shape)
    return x * (scale * cos).astype(np.float32) + partners * (scale * sin).astype(np.float32)


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs, *, zero: bool = False) -> nnx.Linear:
    first = nnx.initializers.zeros if zero else nnx.initializers.normal(math.sqrt(0.33 / inputs))
    return nnx.Linear(inputs, outputs, kernel_init=first, rngs=rngs)


def _as_one_product(layer: nnx.Linear, x: jax.Array) -> jax.Array:
    """`layer(x)`, with the bias as the weights of a further input that is always 1.

    To sum a bias's gradient apart, XLA would store the outputs' gradient in float32, which for the
    logits is 13 GB. Eight inputs are added, since tensor cores need multiples of eight.
    """
    assert layer.bias is not None
    weights = jnp.concatenate([layer.kernel[...], layer.bias[...][None]])
    return jnp.pad(x, ((0, 0), (0, 0), (0, 8)), constant_values=1) @ jnp.pad(
        weights, ((0, 7), (0, 0))
    )


class Norm(nnx.Module):
    """RMSNorm with gains."""

    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width))

    def __call__(self, x: jax.Array) -> jax.Array:
        return _normalised(x) * self.scale[...]


class Block(nnx.Module):
    """Causal attention, and then an MLP with squared ReLU, each after a norm."""

    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        width, self.head_width = config.width, config.head_width
        self.attention_norm, self.mlp_norm = Norm(width), Norm(width)
        self.query, self.key, self.value = (_linear(width, width, rngs) for _ in range(3))
        self.out = _linear(width, width, rngs, zero=True)
        self.up = _linear(width, 4 * width, rngs)
        self.down = _linear(4 * width, width, rngs, zero=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x + self._attended(self.attention_norm(x))
        return x + self.down(jnp.square(nnx.relu(self.up(self.mlp_norm(x)))))

    def _attended(self, x: jax.Array) -> jax.Array:
        queries, keys, values = (
            _as_one_product(layer, x).reshape(*x.shape[:2], -1, self.head_width)
            for layer in (self.query, self.key, self.value)
        )
        queries = _rotated(_normalised(queries), _ATTENTION_SCALE)
        keys = _rotated(_normalised(keys))
        mixed = attention(*(a.swapaxes(1, 2) for a in (queries, keys, values)), causal=True)
        return self.out(mixed.swapaxes(1, 2).reshape(x.shape))


class NanoGPT(nnx.Module):
    """From tokens to the next ones' logits, which the loss then caps."""

    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(
            config.vocabulary, config.width, embedding_init=nnx.initializers.normal(1), rngs=rngs
        )
        self.first_norm, self.last_norm = Norm(config.width), Norm(config.width)
        self.blocks = nnx.List([Block(config, rngs) for _ in range(config.layers)])
        self.head = _linear(config.width, config.vocabulary, rngs, zero=True)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = self.first_norm(self.embed(tokens))
        for block in self.blocks:
            x = block(x)
        return _as_one_product(self.head, self.last_norm(x))
