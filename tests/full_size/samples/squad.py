"""A DistilBERT checkpoint of a few thousand parameters, and questions in SQuAD's format."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

NAMES = ["ada", "bob", "cleo", "dan", "eve", "finn"]
FILLER = ["the", "sea", "was", "calm", "and", "grey", "all", "day"]
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "who", "came", "cafe", "##ing", "東", "σ"),  # noqa: RUF001
    *NAMES,
    *FILLER,
    *string.ascii_lowercase,
    *(f"##{letter}" for letter in string.ascii_lowercase),
    *".,?'=[]É",
]
WIDTH, MLP_WIDTH, HEADS, POSITIONS = 16, 24, 2, 512
SIZES = {
    "model.vocab_size": len(VOCABULARY),
    "model.positions": POSITIONS,
    "model.width": WIDTH,
    "model.mlp_width": MLP_WIDTH,
    "model.heads": HEADS,
    "model.depth": 1,
}
SMALL_MODEL = {
    "batch_size": 16,
    "eval_batch_size": 16,
    "window_length": 24,
    "window_overlap": 6,
    "question_length": 4,
    "answer_length": 4,
}


def write_raw(raw, scale=1):
    write_checkpoint(raw)
    write_questions(raw / "train-v1.1.json", 200 * scale, seed=0)
    write_questions(raw / "dev-v1.1.json", 20, seed=1)
    return SIZES | {"examples.train": 200 * scale, "examples.validation": 20}


def tokenizer_spec(lowercase=True):
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": lowercase,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: index for index, token in enumerate(VOCABULARY)},
        },
    }


def write_checkpoint(folder, head=False):
    """In the hub's names and layout. Returns the arrays."""
    random = np.random.default_rng(0)
    layer = "distilbert.transformer.layer.0"
    shapes = {
        "distilbert.embeddings.word_embeddings": (len(VOCABULARY), WIDTH),
        "distilbert.embeddings.position_embeddings": (POSITIONS, WIDTH),
        "distilbert.embeddings.LayerNorm": (WIDTH,),
        **{f"{layer}.attention.{name}_lin": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")},
        f"{layer}.sa_layer_norm": (WIDTH,),
        f"{layer}.ffn.lin1": (MLP_WIDTH, WIDTH),
        f"{layer}.ffn.lin2": (WIDTH, MLP_WIDTH),
        f"{layer}.output_layer_norm": (WIDTH,),
        **({"qa_outputs": (2, WIDTH)} if head else {"vocab_transform": (WIDTH, WIDTH)}),
    }
    arrays = {}
    for name, shape in shapes.items():
        arrays[f"{name}.weight"] = random.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
        if not name.endswith("_embeddings"):
            arrays[f"{name}.bias"] = random.normal(0, 0.2, shape[:1]).astype(np.float32)
    sizes = {
        "model_type": "distilbert",
        "activation": "gelu",
        "vocab_size": len(VOCABULARY),
        "max_position_embeddings": POSITIONS,
        "dim": WIDTH,
        "hidden_dim": MLP_WIDTH,
        "n_heads": HEADS,
        "n_layers": 1,
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(sizes))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_spec()))
    return arrays


def document(passage, answer, start, question="Who came?"):
    answers = [{"text": answer, "answer_start": start}]
    paragraph = {"context": passage, "qas": [{"id": "1", "question": question, "answers": answers}]}
    return {"version": "1.1", "data": [{"title": "Visits", "paragraphs": [paragraph]}]}


def write_questions(path, count, seed):
    """Each asks for the one name in a passage of up to 50 words, so up to four windows."""
    random, articles = np.random.default_rng(seed), []
    for _ in range(count):
        before, after = (" ".join(random.choice(FILLER, random.integers(1, 25))) for _ in "ab")
        name = str(random.choice(NAMES)).title()
        articles += document(f"{before}, {name} {after}.", name, len(before) + 2)["data"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"version": "1.1", "data": articles}))
