"""The data, loss and metric of the two workloads that classify Fashion-MNIST."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from algoperf_like.mode import Mode
from workloads.shared import losses
from workloads.shared.arrays import load_arrays

# Of the official training images, on the scale of 0 to 255.
_PIXEL_MEAN, _PIXEL_STD = 72.94, 90.02


def load_data(config: ConfigDict) -> dict[str, Any]:
    """Standardised images, with `config.held_out_examples` at most in validation and in test."""
    arrays = load_arrays("fashion_mnist")
    held_out = config.held_out_examples
    return {
        split: {
            "inputs": (arrays[f"{split}_images"][:n].astype(np.float32) - _PIXEL_MEAN) / _PIXEL_STD,
            "targets": arrays[f"{split}_labels"][:n].astype(np.int32),
        }
        for split, n in {"train": None, "validation": held_out, "test": held_out}.items()
    }


def loss(
    config: ConfigDict, outputs: jax.Array, batch: dict[str, Any], label_smoothing: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return losses.softmax_cross_entropy(outputs, batch["targets"], label_smoothing)


def evaluate(
    config: ConfigDict, model: Callable[..., jax.Array], batch: dict[str, Any], mode: Mode
) -> dict[str, jax.Array]:
    logits = model(batch["inputs"], mode)
    summed, _ = losses.softmax_cross_entropy(logits, batch["targets"])
    return {"loss": summed, "correct": jnp.argmax(logits, axis=-1) == batch["targets"]}


def metrics(
    config: ConfigDict, results: dict[str, np.ndarray], split: dict[str, Any]
) -> dict[str, float]:
    return {"accuracy": float(results["correct"].mean()), "loss": float(results["loss"].mean())}


def trivial_metric(config: ConfigDict, data: dict[str, Any]) -> float:
    """The validation accuracy of always naming the training set's commonest class."""
    commonest = np.bincount(data["train"]["targets"]).argmax()
    return float(np.mean(data["validation"]["targets"] == commonest))
