"""Small archives in WMT's format, of programs' messages and their German translations."""

import gettext
from functools import cache
from importlib import resources
from pathlib import Path

import numpy as np

from algoperf_like._workloads.transformer.wmt_corpus import SUBSETS
from tests.full_size.samples.librispeech import write_archive

SMALL_MODEL = {
    "model.layers": 1,
    "model.width": 8,
    "model.heads": 2,
    "model.mlp_width": 8,
    "batch_size": 2,
    "eval_batch_size": 4,
}

# orbax installs the first, which has only short phrases.
_PHRASES = resources.files("humanize") / "locale/de_DE/LC_MESSAGES/humanize.mo"
_SENTENCES = Path("/usr/share/locale/de/LC_MESSAGES/coreutils.mo")


@cache
def _messages():
    with (_SENTENCES if _SENTENCES.exists() else _PHRASES).open("rb") as file:
        catalog = gettext.GNUTranslations(file)._catalog
    pairs = [(de, en) for en, de in catalog.items() if isinstance(en, str) and 0 < len(en) < 150]
    return [tuple(" ".join(text.split()) for text in pair) for pair in pairs]


def pairs(count, seed):
    """German and English of about 30 tokens a side."""
    rng, messages = np.random.default_rng(seed), _messages()
    for _ in range(count):
        german = english = ""
        while len(english) < 50:
            more = messages[rng.integers(len(messages))]
            german, english = f"{german} {more[0]}", f"{english} {more[1]}"
        yield german.strip(), english.strip()


def _file(name, sentences):
    if name.endswith(".sgm"):
        segments = (f'<seg id="{n}">{text}</seg>' for n, text in enumerate(sentences, 1))
        sentences = ['<srcset setid="newstest2014">', "<p>", *segments, "</p>", "</srcset>"]
    return "".join(f"{line}\n" for line in sentences).encode()


def write_raw(raw, scale=1):
    archives, counts = {}, dict.fromkeys(SUBSETS, 0)
    for split, subsets in SUBSETS.items():
        for subset in subsets:
            lines = list(pairs(250 * scale if split == "train" else 5, list(subset.name.encode())))
            if subset.name in ("commoncrawl", "newstest2013"):
                lines += [("zu lang " * 300, "too long"), ("ein\rSatz", "one\u2028sentence")]
            counts[split] += len(lines)
            if subset.name == "europarl_v7":
                lines[1:1] = [("", "No German."), ("Kein Englisch.", "")]
            files = archives.setdefault(subset.archive.name, {"other.fr-en.fr": b"Bonjour.\n"})
            for side, name in enumerate((subset.german, subset.english)):
                files[name] = _file(name, [pair[side] for pair in lines])
    for name, files in archives.items():
        write_archive(raw / name, files)
    examples = {f"examples.{split}": count for split, count in counts.items()}
    vocabulary = 1000 if _SENTENCES.exists() else 100
    return examples | {"eval_train_examples": 4, "model.vocabulary": vocabulary}
