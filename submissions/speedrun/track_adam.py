"""The AdamW of modded-nanogpt's optimizer track, which the track itself calls undertuned.

The setting is that of the track's result 2, whose one run reached the target in 5,625 steps.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

search_space = [
    {
        "learning_rate": 0.0015,
        "weight_decay": 0.1,
        "warmup_steps": 250,
        "embedding_rate": 0.3,
        "head_rate": 1 / 320,
        "vector_rate": 0.01,
        "cooldown": 0.7,
    }
]


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    def share(step: jax.Array) -> jax.Array:
        rising = jnp.minimum((step + 1) / hparams.warmup_steps, 1)
        return rising * jnp.clip((1 - step / workload.step_hint) / hparams.cooldown, 0, 1)

    def plain(rate: float) -> optax.GradientTransformation:
        return optax.adam(rate, 0.8, 0.95, 1e-10)

    def group(kind: str, leaf: Any) -> str:
        return "vector" if leaf.ndim < 2 else kind if kind in parts else "hidden"

    decay = hparams.weight_decay
    parts = {
        "hidden": optax.adamw(hparams.learning_rate, 0.9, 0.95, 1e-10, weight_decay=decay),
        "embedding": plain(hparams.embedding_rate),
        "output": plain(hparams.head_rate),
        "vector": plain(hparams.vector_rate),
    }
    labels = jax.tree.map(group, workload.param_kinds, workload.param_shapes)
    return optax.chain(optax.partition(parts, labels), optax.scale_by_schedule(share))
