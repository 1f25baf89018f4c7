"""AlgoPerf's wmt: a Transformer that translates German into English."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from algoperf_like._workloads.shared import loading
from algoperf_like._workloads.shared.losses import softmax_cross_entropy
from algoperf_like._workloads.shared.tokenizer import Tokenizer, open_tokenizer, tokenizer_data_set
from algoperf_like._workloads.transformer.bleu import text_bleu
from algoperf_like._workloads.transformer.decoding import beam_search, lengths
from algoperf_like._workloads.transformer.model import END, PADDING, Transformer
from algoperf_like._workloads.transformer.packing import (
    PackedIterator,
    Pair,
    fits,
    pack,
    report_too_long,
)
from algoperf_like._workloads.transformer.wmt_corpus import (
    held_out_text,
    interleaved,
    training_text,
)
from algoperf_like.toolkit import DataSet, Mode, require, stored

variants = {
    "post_ln": {"model.post_norm": True},
    "attention_temp": {"model.attention_gain": 4.0},
    "glu_tanh": {"model.glu": True, "model.activation": "tanh"},
}


def config() -> ConfigDict:
    return ConfigDict(
        {
            "metric": "bleu",
            "higher_is_better": True,
            "loss_type": "softmax_cross_entropy",
            "step_budget": 120_000,
            "batch_size": 128,  # packed rows
            "eval_batch_size": 128,
            "dropout_rate": 0.1,
            "tokenizer_path": "",
            "loader_workers": 0,
            "examples": {"train": 5_906_184, "validation": 3000, "test": 3003},
            "eval_train_examples": 3072,
            "max_length": 256,
            "beams": 4,
            "length_penalty": 0.6,
            "model": {
                "vocabulary": 32_000,
                "layers": 6,  # in the encoder, and again in the decoder
                "width": 1024,
                "heads": 16,
                "mlp_width": 1024,
                "activation": "relu",
                "glu": False,
                "post_norm": False,
                "attention_gain": 1.0,
            },
        }
    )


def model(config: ConfigDict, rngs: nnx.Rngs) -> Transformer:
    return Transformer(config.model, rngs)


def data_set(config: ConfigDict) -> DataSet:
    return training_text(config) if config.tokenizer_path else _prepared_tokenizer(config)


def load_data(config: ConfigDict) -> dict:
    """One pair a row. The splits are small, so they are tokenized once."""
    require("sacrebleu", extra="wmt")  # now, rather than at the first evaluation
    held_out = held_out_text(config).check(config.data_dir)
    splits: dict = {name: stored(held_out, name) for name in ("validation", "test")}
    train = _training_pairs(config)
    sample = min(len(train), config.eval_train_examples)
    splits["eval_train"] = loading.section(loading.shuffled(train, 0), 0, sample)
    encode = partial(_encode, _tokenizer(config))
    data = {}
    for name, examples in splits.items():
        pairs = [encode(examples[index]) for index in range(len(examples))]
        rows = [[pair] for pair in pairs if fits(pair, config.max_length)]
        report_too_long(name, len(pairs) - len(rows), len(pairs), config.max_length)
        inputs = pack(rows, config.max_length)
        data[name] = {"inputs": {"source": inputs["source"], "target": inputs["target"]}}
    return data


def train_iterator(config: ConfigDict, seed: int, batch_size: int, rows: slice) -> PackedIterator:
    return PackedIterator(
        _training_pairs(config),
        partial(_encode, _tokenizer(config)),
        length=config.max_length,
        seed=seed,
        batch_size=batch_size,
        rows=rows,
        workers=loading.workers(config),
    )


def example_batch(config: ConfigDict, batch_size: int) -> dict:
    shape = batch_size, 8, 2, config.max_length // 8  # eight pairs a row
    tokens = np.random.default_rng(0).integers(END + 1, config.model.vocabulary, shape)
    tokens[..., -1] = END
    return {"inputs": pack(tokens.tolist(), config.max_length)}


def example_evaluation_batch(config: ConfigDict, batch_size: int) -> dict:
    inputs = example_batch(config, batch_size)["inputs"]
    return {"inputs": {"source": inputs["source"], "target": inputs["target"]}}


def loss(
    config: ConfigDict, outputs: jax.Array, batch: dict, label_smoothing: jax.Array | float
) -> tuple[jax.Array, jax.Array]:
    target = batch["inputs"]["target"]
    return softmax_cross_entropy(outputs, target, label_smoothing, weights=target != PADDING)


def evaluate(config: ConfigDict, model: Transformer, batch: dict, mode: Mode) -> dict:
    source, target = batch["inputs"]["source"], batch["inputs"]["target"]
    logits = model(batch["inputs"], mode)
    summed, count = loss(config, logits, batch, 0.0)
    length = config.max_length - 1  # AlgoPerf counts the token that the decoder starts from
    return {
        "loss": summed,
        "count": count,
        "correct": ((logits.argmax(axis=-1) == target) & (target != PADDING)).sum(axis=1),
        "decoded": beam_search(model, source, length, config.beams, config.length_penalty),
    }


def metrics(config: ConfigDict, results: dict, split: dict) -> dict[str, float]:
    """As in AlgoPerf, the references too are read back from their tokens."""
    tokenizer, count = _tokenizer(config), results["count"].sum(dtype=np.float64)

    def texts(tokens: np.ndarray) -> list[str]:
        return [tokenizer.decode(row[:n]) for row, n in zip(tokens, lengths(tokens), strict=True)]

    return {
        "bleu": text_bleu(texts(results["decoded"]), texts(split["inputs"]["target"])),
        "loss": results["loss"].sum(dtype=np.float64) / count,
        "accuracy": results["correct"].sum() / count,
    }


def _training_pairs(config: ConfigDict) -> loading.Source:
    return stored(training_text(config).check(config.data_dir), "train")


def _encode(tokenizer: Tokenizer, example: dict) -> Pair:
    return tokenizer.encode(example["de"][0]), tokenizer.encode(example["en"][0])


def _tokenizer(config: ConfigDict) -> Tokenizer:
    return open_tokenizer(config, _prepared_tokenizer(config), "wmt")


def _prepared_tokenizer(config: ConfigDict) -> DataSet:
    def sentences(folder: Path) -> Iterator[bytes]:
        pairs = stored(folder, "train")
        for pair in map(pairs.__getitem__, interleaved(len(pairs))):
            yield from (pair["de"][0], pair["en"][0])

    corpus, file = training_text(config), "wmt_sentencepiece_model"
    return tokenizer_data_set(config, corpus, sentences, name="wmt", file=file, extra="wmt")
