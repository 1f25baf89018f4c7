"""The loss and metrics of every workload that classifies images."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from algoperf_like._core.mode import Mode
from algoperf_like._workloads.shared import losses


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


def metrics(config: ConfigDict, results: dict[str, np.ndarray], split: Any) -> dict[str, float]:
    return {"accuracy": float(results["correct"].mean()), "loss": float(results["loss"].mean())}
