"""Connectionist temporal classification (Graves et al., 2006): the loss and greedy decoding.

Class 0 is the blank, and also pads rows of labels.
"""

import jax
import jax.numpy as jnp
import numpy as np

from algoperf_like import toolkit

BLANK = 0


def ctc_loss(logits: jax.Array, real: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each utterance's negative log-likelihood over its `real` frames, and its label count."""
    labelled = (labels != BLANK).astype(logits.dtype)
    losses = toolkit.ctc_loss(logits, 1.0 - real, labels, 1.0 - labelled)
    return losses, labelled.sum(axis=1)


def best_path(logits: jax.Array, real: jax.Array) -> jax.Array:
    """The likeliest class of each frame, and blanks for padding."""
    return jnp.where(real, jnp.argmax(logits, axis=-1), BLANK)


def collapse(paths: np.ndarray) -> np.ndarray:
    """Rows of labels: repeats are merged, then blanks are moved to the end."""
    labels = np.where(np.diff(paths, axis=1, prepend=BLANK) != 0, paths, BLANK)
    return np.take_along_axis(labels, np.argsort(labels == BLANK, axis=1, kind="stable"), axis=1)
