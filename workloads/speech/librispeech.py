"""The task of AlgoPerf's two speech workloads: transcribing LibriSpeech into word pieces."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from algoperf_like._workloads.shared import loading
from algoperf_like._workloads.shared.tokenizer import Tokenizer, open_tokenizer, tokenizer_data_set
from algoperf_like._workloads.speech import ctc, log_mel
from algoperf_like._workloads.speech.librispeech_corpus import (
    EXAMPLES,
    corpus,
    left_out_file,
    part_files,
)
from algoperf_like._workloads.speech.utterances import RecordPart, Utterance, open_part
from algoperf_like._workloads.speech.wer import (
    algoperf_error_rate,
    algoperf_word_count,
    text_error_rate,
)
from algoperf_like.toolkit import DataError, DataSet, InputError, Mode

_TOKENIZER_FILE = "spm_model.vocab"  # despite AlgoPerf's name for it, the whole model


def task_config(step_budget: int, **model: Any) -> ConfigDict:
    """The settings that the two workloads share, with one's own for its `model`."""
    return ConfigDict(
        {
            "metric": "wer",
            "higher_is_better": False,
            "loss_type": "ctc_loss",
            "step_budget": step_budget,
            "batch_size": 256,
            "eval_batch_size": 256,
            "dropout_rate": 0.1,
            "tokenizer_path": "",
            "loader_workers": 0,
            "examples": dict(EXAMPLES),
            "eval_train_examples": 5376,
            "max_samples": 320_000,
            "max_labels": 256,
            "model": {
                "features": log_mel.BINS,
                "vocabulary": 1024,
                "channels": 512,  # of the subsampling convolutions
                "width": 512,
                "batch_norm_momentum": 0.999,
                "zero_padding": False,  # AlgoPerf's first convolution sees padding as silence
                "spec_augment": {
                    "time_masks": 10,
                    "max_time_share": 0.05,
                    "frequency_masks": 2,
                    "max_frequency_bins": 27,
                },
                **model,
            },
        }
    )


class FromAudio(nnx.Module):
    """A model of feature frames behind the front end, which so runs on the accelerator."""

    def __init__(self, network: Any) -> None:
        self.network = network

    def __call__(self, inputs: dict, mode: Mode) -> tuple[jax.Array, jax.Array]:
        return self.network(log_mel.features(inputs["audio"], inputs["lengths"]), mode)


def data_set(config: ConfigDict) -> DataSet:
    return corpus(config) if config.tokenizer_path else _prepared_tokenizer(config)


def load_data(config: ConfigDict) -> dict:
    folder = corpus(config).check(config.data_dir)
    splits = {name: _utterances(folder, name) for name in ("validation", "test")}
    train = _utterances(folder, "train")
    sample = min(len(train), config.eval_train_examples)
    splits["eval_train"] = loading.section(loading.shuffled(train, 0), 0, sample)
    example = partial(_example, config, _tokenizer(config))
    workers = loading.workers(config)
    return {name: loading.LazySplit(split, example, workers) for name, split in splits.items()}


def train_iterator(
    config: ConfigDict, seed: int, batch_size: int, rows: slice
) -> loading.StepIterator:
    tokenizer = _tokenizer(config)
    return loading.train_iterator(
        _utterances(corpus(config).check(config.data_dir), "train"),
        lambda utterance, generator: _example(config, tokenizer, utterance),
        seed=seed,
        batch_size=batch_size,
        rows=rows,
        workers=loading.workers(config),
    )


def example_batch(config: ConfigDict, batch_size: int) -> dict:
    rng = np.random.default_rng(0)
    audio = rng.integers(-2000, 2000, (batch_size, config.max_samples), np.int16)
    targets = rng.integers(1, config.model.vocabulary, (batch_size, config.max_labels), np.int32)
    targets[:, config.max_samples // 4000 :] = ctc.BLANK  # four pieces a second
    lengths = np.full(batch_size, config.max_samples, np.int32)
    return {"inputs": {"audio": audio, "lengths": lengths}, "targets": targets}


def loss(
    config: ConfigDict,
    outputs: tuple[jax.Array, jax.Array],
    batch: dict,
    label_smoothing: jax.Array | float,
) -> tuple[jax.Array, jax.Array]:
    """As in AlgoPerf, label smoothing is ignored."""
    return ctc.ctc_loss(*outputs, batch["targets"])


def evaluate(config: ConfigDict, model: FromAudio, batch: dict, mode: Mode) -> dict:
    outputs = model(batch["inputs"], mode)
    summed, count = loss(config, outputs, batch, 0.0)
    path = ctc.best_path(*outputs)
    return {"loss": summed, "count": count, "path": path, "targets": batch["targets"]}


def metrics(config: ConfigDict, results: dict, split: loading.LazySplit) -> dict[str, float]:
    """`wer` is AlgoPerf's, which its targets are set in. Compare papers with `textbook_wer`."""
    tokenizer = _tokenizer(config)
    hypotheses, references = (
        [tokenizer.decode(row[row != ctc.BLANK]) for row in labels]
        for labels in (ctc.collapse(results["path"]), results["targets"])
    )
    return {
        "wer": algoperf_error_rate(hypotheses, references),
        "wer_denominator": algoperf_word_count(references),
        "textbook_wer": text_error_rate(hypotheses, references),
        "ctc_loss": results["loss"].sum(dtype=np.float64) / results["count"].sum(dtype=np.float64),
    }


def _utterances(folder: Path, split: str) -> loading.Source:
    import grain

    paths = part_files(folder, split)
    return grain.MapDataset.concatenate([grain.MapDataset.source(open_part(p)) for p in paths])


def _example(config: ConfigDict, tokenizer: Tokenizer, utterance: Utterance) -> dict:
    origin, audio, transcript = utterance
    tokens = tokenizer.encode(transcript) if isinstance(transcript, str) else transcript
    labels = np.array(tokens, np.int32)
    if len(audio) > config.max_samples or len(labels) > config.max_labels:
        raise DataError(
            f"{origin} has {len(audio):,} samples and {len(labels)} tokens, but max_samples is "
            f"{config.max_samples:,} and max_labels {config.max_labels}"
        )
    if not ((labels > ctc.BLANK) & (labels < len(tokenizer))).all():
        raise DataError(f"{origin} has text that the tokenizer {tokenizer.path} has no piece for")
    return {
        "inputs": {"audio": _padded(audio, config.max_samples), "lengths": np.int32(len(audio))},
        "targets": _padded(labels, config.max_labels),
    }


def _padded(row: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([row, np.zeros(length - len(row), row.dtype)])


def _tokenizer(config: ConfigDict) -> Tokenizer:
    return open_tokenizer(config, _prepared_tokenizer(config), "speech")


def _prepared_tokenizer(config: ConfigDict) -> DataSet:
    return tokenizer_data_set(
        config, corpus(config), _sentences, name="librispeech", file=_TOKENIZER_FILE, extra="speech"
    )


def _sentences(folder: Path) -> Iterator[bytes]:
    """All of train-clean-100, as in AlgoPerf, whose tokenizer comes before its filter."""
    path = part_files(folder, "train")[0]
    part = open_part(path)
    if not isinstance(part, RecordPart):
        raise InputError(
            f"{folder} holds AlgoPerf's tokens but no text, so it needs the tokenizer that made "
            f"them. Put its {_TOKENIZER_FILE} there, or give --workload_config=tokenizer_path=FILE"
        )
    for index in range(len(part)):
        yield part.recording(index).transcript.encode()
    if left_out_file(path).exists():
        yield from left_out_file(path).read_bytes().splitlines()
