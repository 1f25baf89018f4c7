"""Losses in the workload contract's form: per example, the summed loss and its number of terms.

The leading axis counts examples. `weights` has the labels' shape, and is 0 for a label that is
padding or unknown: such a label has no effect, whatever its value.
"""

import jax
import jax.numpy as jnp
import optax


def softmax_cross_entropy(
    logits: jax.Array,
    labels: jax.Array,
    label_smoothing: jax.Array | float = 0.0,
    weights: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Cross-entropy of integer labels, or of soft labels in the shape of `logits`.

    With K classes, smoothing a turns a target y into (1 - a) y + a / K.
    """
    classes = logits.shape[-1]
    targets = labels if labels.ndim == logits.ndim else jax.nn.one_hot(labels, classes)
    targets = (1.0 - label_smoothing) * targets + label_smoothing / classes
    return _per_example(-jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1), weights)


def sigmoid_cross_entropy(
    logits: jax.Array, labels: jax.Array, weights: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Binary cross-entropy of labels between 0 and 1, in the shape of `logits`."""
    if weights is not None:
        labels = jnp.where(weights != 0, labels, 0)  # a NaN label would reach the gradient
    return _per_example(optax.sigmoid_binary_cross_entropy(logits, labels), weights)


def _per_example(terms: jax.Array, weights: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    weights = jnp.ones_like(terms) if weights is None else weights.astype(terms.dtype)
    axes = tuple(range(1, terms.ndim))
    return jnp.sum(terms * weights, axes), jnp.sum(weights, axes)
