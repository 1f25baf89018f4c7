"""ResNet-50 classifies ImageNet, and is right if the label is among its first five guesses."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from algoperf_like._workloads.resnet import imagenet_resnet
from algoperf_like._workloads.shared import imagenet, imagenet_files, losses
from algoperf_like.toolkit import Mode

model = imagenet_resnet.model
data_set = imagenet_files.data_set
load_data = imagenet.load_data
train_iterator = imagenet.train_iterator
augment_on_device = imagenet.augment_on_device
example_batch = imagenet.example_batch
loss = losses.loss


def config() -> ConfigDict:
    config = imagenet_resnet.config()
    config.update(metric="top5_accuracy", step_budget=90 * 1251, eval_train_examples=0)
    config.examples.test = 0
    return config


def evaluate(
    config: ConfigDict, model: Callable[..., jax.Array], batch: dict[str, Any], mode: Mode
) -> dict[str, jax.Array]:
    logits = model(batch["inputs"], mode)
    _, guesses = jax.lax.top_k(logits, 5)
    in_top5 = (guesses == batch["targets"][:, None]).any(axis=1)
    return losses.evaluate(config, lambda *_: logits, batch, mode) | {"in_top5": in_top5}


def metrics(config: ConfigDict, results: dict[str, np.ndarray], split: Any) -> dict[str, float]:
    top5 = float(results["in_top5"].mean())
    return losses.metrics(config, results, split) | {"top5_accuracy": top5}
