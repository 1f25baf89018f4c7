"""Byte-level language modelling on the State of the Union addresses. Twin of finewebedu_lm."""

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from workloads.lm import full_size, sotu_text
from workloads.lm.model import LanguageModel
from workloads.shared.losses import softmax_cross_entropy

variants = full_size.variants


def config() -> ConfigDict:
    model = full_size.model_config()
    model.update(
        vocabulary=sotu_text.VOCABULARY, length=32, layers=2, width=32, heads=2, mlp_width=64
    )
    # The twin's 0.02, scaled by 1 / sqrt(width). Unscaled, a run lingers at the unigram loss for a
    # time that depends on its seed.
    model.init_std = 0.11
    return ConfigDict(
        {
            "metric": "ppl",
            "higher_is_better": False,
            "loss_type": "softmax_cross_entropy",
            "step_budget": 1000,
            "batch_size": 12,
            "eval_batch_size": 56,
            "eval_examples": 224,
            "model": model,
        }
    )


def model(config: ConfigDict, rngs: nnx.Rngs) -> LanguageModel:
    return LanguageModel(config.model, rngs)


def load_data(config: ConfigDict) -> dict:
    """The training text whole, and windows spread evenly over each held-out text."""
    streams = sotu_text.token_streams()
    data = {"train": {"tokens": streams.pop("train")}}
    length = config.model.length
    for split, tokens in streams.items():
        starts = np.arange(config.eval_examples) * (len(tokens) // config.eval_examples)
        windows = tokens[starts[:, None] + np.arange(length + 1)]
        data[split] = {"inputs": windows[:, :-1], "targets": windows[:, 1:]}
    return data


def train_batch(config: ConfigDict, train: dict, key: jax.Array, batch_size: int) -> dict:
    """Windows that start anywhere in the training text."""
    length = config.model.length
    starts = jax.random.randint(key, (batch_size, 1), 0, len(train["tokens"]) - length)
    windows = train["tokens"][starts + np.arange(length + 1)]
    return {"inputs": windows[:, :-1], "targets": windows[:, 1:]}


def loss(
    config: ConfigDict, outputs: jax.Array, batch: dict, label_smoothing: jax.Array | float
) -> tuple[jax.Array, jax.Array]:
    return softmax_cross_entropy(outputs, batch["targets"], label_smoothing)


def metrics(config: ConfigDict, results: dict, split: dict) -> dict[str, float]:
    mean_loss = results["loss"].sum(dtype=np.float64) / results["count"].sum()
    with np.errstate(over="ignore"):  # a diverging model's perplexity is infinite
        return {"ppl": float(np.exp(mean_loss)), "loss": float(mean_loss)}


def trivial_metric(config: ConfigDict, data: dict) -> float:
    """The perplexity of a unigram model, with add-one smoothing."""
    counts = 1 + np.bincount(data["train"]["tokens"], minlength=config.model.vocabulary)
    return float(np.exp(-np.log(counts / counts.sum())[data["validation"]["targets"]].mean()))
