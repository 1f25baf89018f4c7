"""FineWeb-Edu's Parquet files, with paragraphs of the State of the Union addresses as documents.

The tokenizer has GPT-2's form with no merges, so its tokens are the bytes of the text.
"""

import json

import pyarrow as pa
from pyarrow import parquet

from algoperf_like._workloads.lm import sotu_text

SMALL_MODEL = {
    "model.layers": 1,
    "model.width": 8,
    "model.heads": 1,
    "model.mlp_width": 8,
    "batch_size": 2,
    "eval_batch_size": 2,
}
FILES, FILE_DOCUMENTS, END = 2, 60, 256


def documents(scale=1):
    """Each file's."""
    text = b"".join(sotu_text.read_addresses().values()).decode(errors="ignore")
    paragraphs = [line + " \N{EM DASH}" for line in text.splitlines() if 500 < len(line) < 2000]
    count = FILE_DOCUMENTS * scale
    numbers = (range(file * count, (file + 1) * count) for file in range(FILES))
    return [[paragraphs[n % len(paragraphs)] for n in file] for file in numbers]


def tokenizer():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable}
    vocabulary |= {chr(256 + place): byte for place, byte in enumerate(others)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": END, "content": "<|endoftext|>", "special": True, **flags}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "model": {"type": "BPE", "vocab": vocabulary | {"<|endoftext|>": END}, "merges": []},
    }


def write_raw(raw, scale=1):
    raw.mkdir(parents=True, exist_ok=True)
    (raw / "tokenizer.json").write_text(json.dumps(tokenizer()))
    sequences = 0
    for number, texts in enumerate(documents(scale)):
        table = pa.table({"text": texts, "language": ["en"] * len(texts)})
        parquet.write_table(table, raw / f"{number:03}_00000.parquet", row_group_size=25)
        sequences += sum(len(text.encode()) + 1 for n, text in enumerate(texts) if n % 10) // 1025
    return {
        "model.vocabulary": END + 1,
        "parquet_files": FILES,
        "train_examples": sequences,
        "eval_train_examples": 2,
        "validation_examples": 3,
    }
