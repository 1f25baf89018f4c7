"""The FineWeb-Edu data set: from Parquet files of documents to GPT-2's tokens."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from algoperf_like._workloads.lm.token_files import Sequences, Writer
from algoperf_like.toolkit import DataError, DataSet, Download, progress, reading, require

HOME = "https://huggingface.co/datasets/HuggingFaceFW/fineweb-edu"
LICENCE = "ODC-By 1.0, and Common Crawl's terms of use"
# Sizes and checksums are those that several public projects list for these revisions.
_SAMPLE = f"{HOME}/resolve/87f09149ef4734204d70ed1d046ddc9ca3f2b8f9/sample/10BT"
_FILES = (
    (2_152_819_114, "b1ba7b2ce4cb5ea6ef42dca40263eabb85f37700d01693a68e9b30a31d78e871"),
    (2_152_222_432, "3fcf2dc69cd52503986276d3d2d26a8c356d0f2ea28a0de4fdbda8cf87755693"),
    (2_151_796_315, "547ae182d132c9f06b6ce63149567208ea9f57630bfd9b1a2938e504f0c9ebd7"),
    (2_152_437_524, "22184e6eb25759ddd97783751ffc73e1705dfa2542e630dae1f2a8bac8ee6ddb"),
    (2_152_338_550, "33557ddd87a07a4ae6fcaf7a4789c7b484e5cc0c273ca12a65b74200e6d8748b"),
    (2_152_189_947, "e08d79927ecb377786572cd854817c748ceb8880878b1a0eb91abf8c85d505ea"),
    (2_152_689_867, "554fa2613c9261d6c9c396caab881de3160175794c6c3e1856bf28a0e9cb9b76"),
    (2_150_686_637, "4b7d1f697d4afff7f5f65cb7aa4d83acc6db716da4d46ea23399d0c50608c6e3"),
    (2_151_274_846, "a6d9dcc0c72ecd7c7f0173c2d06b3a4249a2ccaa94961469d1a522ca689bbf1a"),
    (2_151_913_277, "f836cd3c70b95776699eb6c356b2dbf702816e25dcf39992f5c80a29029d23c3"),
    (2_152_798_864, "e5a2eae25f057f0856a10bfae314c6ca8ea8bb08456d2131e9e89b2b8305e2f6"),
    (2_152_323_681, "db71cf0425bb3d1813a09f12ff1acd6dabdfb91a2e4f141960254ee5a7f036e7"),
    (2_152_069_689, "08b47a3e1c25161f796d2f8dbf99ccf60affdebdcea4910833d0d5783315551f"),
    (540_632_672, "b393f51fefab26cd6f4c8f65707c1924f6666c4961a0ebebe04bb57f7ec832de"),
)
PARQUET = tuple(
    Download(f"{_SAMPLE}/{number:03}_00000.parquet", size, f"sha256:{checksum}")
    for number, (size, checksum) in enumerate(_FILES)
)
_TOKENIZER = Download(
    "https://huggingface.co/openai-community/gpt2/resolve/607a30d783dfa663caf39e06633721c8d4cfcd7e/tokenizer.json",
    1_355_256,
    "sha256:8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
)
_END_OF_TEXT = "<|endoftext|>"
_FOLDERS = {"train": "train", "validation": "val"}
# All the tokenized documents. AlgoPerf's train/ and val/ beside it are tf.data snapshots, which
# overlap, and which only TensorFlow reads.
_CORPUS = "fwedu_10B_tokenized"
HELD_OUT_EVERY = 10
_DOCUMENTS_AT_A_TIME = 4096
# AlgoPerf's tenth is a random one, so ours only comes near its count.
_LEAST_TRAIN_SHARE = 0.99


def data_set(config: ConfigDict) -> DataSet:
    return DataSet(
        name="fineweb_edu",
        workload="finewebedu_lm",
        what="FineWeb-Edu's sample of 10 billion tokens of web pages, and GPT-2's tokenizer",
        source=HOME,
        size="about 30 GB to download, 20 GB prepared",
        licence=LICENCE,
        folder="fineweb_edu_10B",
        other_folders=(".",),
        examples=dict.fromkeys(_FOLDERS),
        shards=_shards,
        count=partial(_count, config),
        quick_check=lambda folder, split: len(_open(config, folder, split)),
        downloads=(*PARQUET[: config.parquet_files], _TOKENIZER),
        convert=partial(_tokenize, config),
    )


def sequences(config: ConfigDict, split: str) -> Sequences:
    """Runs of one token more than the model's length."""
    return _open(config, data_set(config).locate(config.data_dir), split)


def _names(config: ConfigDict) -> list[str]:
    return [download.name for download in PARQUET[: config.parquet_files]]


def _shards(folder: Path, split: str) -> list[Path]:
    """The split's own files, or the whole corpus if neither split has any."""
    own = {name: _arrow_files(folder / subfolder) for name, subfolder in _FOLDERS.items()}
    if any(own.values()):
        return own[split]
    return _arrow_files(folder if folder.name == _CORPUS else folder / _CORPUS)


def _arrow_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("data-*-of-*[0-9].arrow"))


def _open(config: ConfigDict, folder: Path, split: str) -> Sequences:
    paths = _shards(folder, split)
    total = paths[0].stem.rpartition("-")[2] if paths else "0"
    if total.isdecimal() and len(paths) != int(total):
        raise DataError(
            f"the split '{split}' in {folder} has {len(paths)} of its {int(total)} shards"
        )

    def is_own(documents: np.ndarray) -> np.ndarray:
        return (documents % HELD_OUT_EVERY > 0) == (split == "train")

    keep = is_own if paths and paths[0].parent.name == _CORPUS else None
    runs = Sequences(paths, config.model.length + 1, config.model.vocabulary, keep)
    wanted = config[f"{split}_examples"]
    if len(runs) < wanted * (_LEAST_TRAIN_SHARE if split == "train" else 1):
        raise DataError(f"the split '{split}' has {len(runs):,} examples, not {wanted:,}")
    return runs


def _count(config: ConfigDict, path: Path) -> int:
    runs = Sequences([path], config.model.length + 1, config.model.vocabulary)
    runs.check_tokens()
    return len(runs)


def _tokenize(config: ConfigDict, raw: Path, folder: Path) -> None:
    """Each Parquet file becomes a shard of each split. Every tenth document is held out."""
    tokenizer, end = _tokenizer(raw / _TOKENIZER.name, config.model.vocabulary)
    names, length = _names(config), config.model.length + 1
    for number, name in enumerate(progress(names, "Tokenizing fineweb_edu", unit=" files")):
        shard, seen = f"data-{number:05}-of-{len(names):05}.arrow", 0
        with (
            closing(Writer(folder / _FOLDERS["train"] / shard, length)) as train,
            closing(Writer(folder / _FOLDERS["validation"] / shard, length)) as validation,
        ):
            for texts in read_texts(raw / name):
                encoded = tokenizer.encode_batch(texts, add_special_tokens=False)
                documents = [[*document.ids, end] for document in encoded]
                held_out = slice(-seen % HELD_OUT_EVERY, None, HELD_OUT_EVERY)
                validation.add(documents[held_out])
                del documents[held_out]
                train.add(documents)
                seen += len(texts)
    for split in _FOLDERS:
        _open(config, folder, split)


def _tokenizer(path: Path, vocabulary: int) -> tuple[Any, int]:
    """The tokenizer, and the id that ends a document."""
    tokenizers = require("tokenizers", extra="lm")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path)).compile()
    except Exception as error:  # the library raises nothing narrower
        raise DataError(f"{path} is no tokenizer: {error}") from None
    end = tokenizer.token_to_id(_END_OF_TEXT)
    if end is None or tokenizer.get_vocab_size() != vocabulary:
        raise DataError(f"{path} must have {vocabulary:,} tokens, among them {_END_OF_TEXT}")
    return tokenizer, end


def read_texts(path: Path) -> Iterator[list[str]]:
    """A Parquet file's documents, some thousands at a time."""
    parquet = require("pyarrow.parquet", extra="lm")
    with reading(path), parquet.ParquetFile(path) as file:
        if "text" not in file.schema_arrow.names:
            raise DataError(f"{path} has no column 'text'")
        for batch in file.iter_batches(_DOCUMENTS_AT_A_TIME, columns=["text"]):
            texts = batch.column("text").to_pylist()
            if not all(isinstance(text, str) for text in texts):
                raise DataError(f"{path} has a document with no text")
            yield texts
