"""The task of both mini speech workloads: transcribing strings of spoken digits.

An utterance is clips of one split, joined for as long as they fit in `config.frames`. Digit d has
the label d + 1, and each label is a word.

Gaussian noise is added to the standardised features, afresh in training and once for the held-out
splits. On the clean clips the word error rate soon nears 3%, where a handful of clips decide.
"""

from typing import Any

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from algoperf_like._workloads.shared.arrays import load_arrays
from algoperf_like._workloads.speech import ctc
from algoperf_like._workloads.speech.wer import word_error_rate
from algoperf_like.toolkit import Mode


def task_config(model: ConfigDict) -> ConfigDict:
    """The settings that the two workloads share, around a full-size `model` fitted to the data."""
    model.update(features=13, vocabulary=11, batch_norm_momentum=0.95)
    model.zero_padding = True  # here it holds other clips, not silence
    model.spec_augment.max_frequency_bins = 4  # the twin's third of the bins
    return ConfigDict(
        {
            "metric": "wer",
            "higher_is_better": False,
            "loss_type": "ctc_loss",
            "frames": 96,
            "max_digits": 6,
            "noise": 1.0,
            "model": model,
        }
    )


def load_clips(split: str) -> dict[str, np.ndarray]:
    """A split's `frames` end to end, with each clip's `starts`, `lengths` and `labels`."""
    arrays = load_arrays("spoken_digits")
    lengths = arrays[f"{split}_lengths"].astype(np.int32)
    return {
        "frames": arrays[f"{split}_frames"].astype(np.float32),
        "starts": lengths.cumsum(dtype=np.int32) - lengths,
        "lengths": lengths,
        "labels": arrays[f"{split}_digits"].astype(np.int32) + 1,
    }


def join(clips: dict, chosen: Any, frames: int) -> dict:
    """A batch of utterances from rows of clip numbers, in NumPy or in JAX."""
    lengths = clips["lengths"][chosen]
    ends = lengths.cumsum(axis=1)
    fits = ends <= frames
    # Indexed [utterance, clip, frame]: how far into the clip the frame lies.
    offsets = np.arange(frames) - (ends - lengths)[..., None]
    inside = fits[..., None] & (offsets >= 0) & (offsets < lengths[..., None])
    rows = (inside * (clips["starts"][chosen][..., None] + offsets)).sum(axis=1)
    return {
        "inputs": {
            "frames": clips["frames"][rows],  # the models ignore what lies beyond `lengths`
            "lengths": (lengths * fits).sum(axis=1, dtype=np.int32),
        },
        "targets": clips["labels"][chosen] * fits,
    }


def load_data(config: ConfigDict) -> dict:
    """The training clips, and fixed utterances that use each held-out clip about equally often."""
    data = {"train": load_clips("train")}
    rng = np.random.RandomState(0)  # unlike Generator's, its stream is frozen across releases
    slots = config.eval_examples * config.max_digits
    for split in ("validation", "test"):
        clips = load_clips(split)
        count = len(clips["labels"])
        order = np.concatenate([rng.permutation(count) for _ in range(slots // count + 1)])
        data[split] = join(clips, order[:slots].reshape(-1, config.max_digits), config.frames)
        frames = data[split]["inputs"]["frames"]
        frames += config.noise * rng.standard_normal(frames.shape)
    return data


def train_batch(config: ConfigDict, train: dict, key: jax.Array, batch_size: int) -> dict:
    clip_key, noise_key = jax.random.split(key)
    # Both are drawn flat, which XLA compiles several times faster on a CPU.
    chosen = jax.random.randint(
        clip_key, (batch_size * config.max_digits,), 0, len(train["labels"])
    )
    batch = join(train, chosen.reshape(batch_size, -1), config.frames)
    frames = batch["inputs"]["frames"]
    noise = jax.random.normal(noise_key, (frames.size,)).reshape(frames.shape)
    batch["inputs"]["frames"] = frames + config.noise * noise
    return batch


def evaluate(config: ConfigDict, model: nnx.Module, batch: dict, mode: Mode) -> dict:
    return {"path": ctc.best_path(*model(batch["inputs"], mode))}


def metrics(config: ConfigDict, results: dict, split: dict) -> dict[str, float]:
    return {"wer": word_error_rate(ctc.collapse(results["path"]), split["targets"])}


def trivial_metric(config: ConfigDict, data: dict) -> float:
    """The word error rate of the best constant output, among the test split's transcripts."""
    references = data["validation"]["targets"]
    return min(
        word_error_rate(np.broadcast_to(constant, references.shape), references)
        for constant in data["test"]["targets"]
    )
