"""The baseline of modded-nanogpt's optimizer track: Muon for hidden matrices, Adam for the rest.

The setting is that of the track's result 36, which reaches the target in 3,250 steps.
"""

from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import optax

search_space = [
    {
        "learning_rate": 0.025,
        "weight_decay": 0.05,
        "momentum": 0.95,
        "embedding_rate": 0.7,
        "head_rate": 0.004,
        "vector_rate": 0.015,
        "adam_weight_decay": 0.001,
        "cooldown": 0.7,
    }
]
ITERATIONS = 12
DTYPE = jnp.bfloat16


def orthogonalised(stack: jax.Array) -> jax.Array:
    """Newton-Schulz on [count, inputs, outputs]: a singular value s goes to 2s - 1.5s³ + s⁵/2."""
    inputs, outputs = stack.shape[1:]
    x = stack.astype(DTYPE)
    x = x.mT if inputs > outputs else x
    x /= jnp.linalg.norm(x.astype(jnp.float32), axis=(1, 2), keepdims=True).astype(DTYPE) + 1e-7

    def iterate(_: int, x: jax.Array) -> jax.Array:
        gram = x @ x.mT
        return 2 * x + (0.5 * gram @ gram - 1.5 * gram) @ x

    x = jax.lax.fori_loop(0, ITERATIONS, iterate, x)
    x = x.mT if inputs > outputs else x
    return x.astype(stack.dtype) * max(1, outputs / inputs) ** 0.5


def orthogonalise(updates: Any, _: Any) -> Any:
    """Matrices of one shape go through the same products."""
    leaves, tree = jax.tree.flatten(updates)
    places = defaultdict(list)
    for place, leaf in enumerate(leaves):
        places[leaf.shape].append(place)
    for shape, alike in places.items():
        stack = jnp.stack([leaves[place].reshape(-1, shape[-1]) for place in alike])
        for place, matrix in zip(alike, orthogonalised(stack), strict=True):
            leaves[place] = matrix.reshape(shape)
    return jax.tree.unflatten(tree, leaves)


def group(kind: str, leaf: Any) -> str:
    if leaf.ndim < 2 or kind.endswith(("bias", "scale")):
        return "vector"
    return kind if kind in ("embedding", "output") else "hidden"


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    steps, cooldown = workload.step_hint, hparams.cooldown
    muon = optax.chain(
        optax.trace(hparams.momentum, nesterov=True),
        optax.scale(1 - hparams.momentum),
        optax.stateless(orthogonalise),
        optax.add_decayed_weights(hparams.weight_decay),
        optax.scale_by_learning_rate(hparams.learning_rate),
    )
    rates = {
        "embedding": hparams.embedding_rate,
        "output": hparams.head_rate,
        "vector": hparams.vector_rate,
    }
    adams = {
        name: optax.adamw(rate, 0.8, 0.95, 1e-10, weight_decay=hparams.adam_weight_decay)
        for name, rate in rates.items()
    }
    groups = jax.tree.map(group, workload.param_kinds, workload.param_shapes)
    return optax.chain(
        optax.partition({"hidden": muon, **adams}, groups),
        optax.scale_by_schedule(lambda step: jnp.clip((1 - step / steps) / cooldown, 0, 1)),
    )
