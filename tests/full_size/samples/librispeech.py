"""Small archives in LibriSpeech's format.

The speech is LibriVox's, as LibriSpeech's is, from Debian's pocketsphinx-testdata. Without that
package, noisy tones stand in for it.
"""

import io
import re
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from algoperf_like._workloads.speech.librispeech_corpus import PARTS

SMALL_MODEL = {"model.channels": 2, "model.width": 8, "batch_size": 2, "eval_batch_size": 3}

_LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")
# Readings joined to about 12 s, LibriSpeech's mean.
_JOINED = [(0, 2), (3, 0), (2, 3), (1, 2, 4)]


@cache
def readings():
    """Five sentences, each as 16 kHz samples and a transcript."""
    if _LIBRIVOX.is_dir():
        lines = re.findall(r"<s> (.*) </s> \((.*)\)", (_LIBRIVOX / "transcription").read_text())
        sounds = (soundfile.read(_LIBRIVOX / f"{name}.wav", dtype="int16")[0] for _, name in lines)
        return [(sound, text.upper()) for sound, (text, _) in zip(sounds, lines, strict=True)]
    rng = np.random.default_rng(0)
    words = re.findall(r"\w+", __doc__.upper())

    def tones(seconds):
        phases = np.repeat(rng.uniform(0.05, 2.0, 4 * seconds), 4000).cumsum()
        return np.int16(3000 * np.sin(phases) + rng.normal(0, 100, len(phases)))

    return [(tones(s), " ".join(rng.choice(words, 2 * s))) for s in (7, 3, 5, 6, 3)]


def utterance(chosen, number=0):
    """Some readings joined. Its `number` shifts the samples, so that no two are alike."""
    sounds, texts = zip(*(readings()[i] for i in chosen), strict=True)
    return np.roll(np.concatenate(sounds), number), " ".join(texts)


def utterances(part, scale=1):
    """By id, those that are short enough to be kept."""
    speaker = 100 + [name for names in PARTS.values() for name in names].index(part)
    count = 4 * scale if part in PARTS["train"] else 2
    return {
        f"{speaker}-{n // 3}-{n:04}": utterance(_JOINED[n % 4], speaker + 10 * n)
        for n in range(count)
    }


def flac(samples, rate=16_000):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format="FLAC", subtype="PCM_16")
    return file.getvalue()


def part_members(part, spoken):
    """An archive's files by name. A chapter's transcript follows its first FLAC file."""
    files = {"LibriSpeech/README.TXT": b"Not an utterance.\n"}
    for key, (samples, text) in spoken.items():
        speaker, chapter, _ = key.split("-")
        folder = f"LibriSpeech/{part}/{speaker}/{chapter}"
        files[f"{folder}/{key}.flac"] = flac(samples)
        transcript = f"{folder}/{speaker}-{chapter}.trans.txt"
        files[transcript] = files.get(transcript, b"") + f"{key} {text}\n".encode()
    return files


def write_archive(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


def write_raw(raw, scale=1):
    counts = dict.fromkeys(PARTS, 0)
    for split, parts in PARTS.items():
        for part in parts:
            spoken = utterances(part, scale)
            counts[split] += len(spoken)
            if part == "dev-other":  # one of too many samples, and one of too many characters
                spoken["9-9-0000"] = utterance(range(5))[0], "TOO LONG"
                spoken["9-9-0001"] = utterance([1])[0], "A" * 257
            write_archive(raw / f"{part}.tar.gz", part_members(part, spoken))
    examples = {f"examples.{split}": count for split, count in counts.items()}
    return examples | {"eval_train_examples": 3, "model.vocabulary": 36}
