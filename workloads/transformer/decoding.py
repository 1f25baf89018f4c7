"""Turning a Transformer's predictions into token sequences."""

import jax
import jax.numpy as jnp

from workloads.transformer.model import PADDING, Transformer


def greedy_decode(model: Transformer, source: jax.Array, length: int) -> jax.Array:
    """The likeliest token at each of `length` positions. What follows an END has no meaning."""

    def step(carry: tuple, position: jax.Array) -> tuple[tuple, jax.Array]:
        cache, previous = carry
        state, logits = model.decode_step(start._replace(cache=cache), previous, position)
        token = jnp.argmax(logits, axis=-1)
        return (state.cache, token), token

    start = model.start_decoding(source, length)
    first = jnp.full(len(source), PADDING, jnp.int32)
    return jax.lax.scan(step, (start.cache, first), jnp.arange(length))[1].T
