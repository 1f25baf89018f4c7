"""LibriSpeech, from OpenSLR's archives into one file of records for each of its parts.

tensorflow-datasets has the corpus too, but cannot read audio without TensorFlow.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from ml_collections import ConfigDict

from algoperf_like._workloads.speech.log_mel import SAMPLE_RATE
from algoperf_like._workloads.speech.utterances import (
    ArrayPart,
    Recording,
    open_flac,
    open_part,
    write_part,
)
from algoperf_like.toolkit import DataError, DataSet, Download, members, progress, say

PARTS = {
    "train": ("train-clean-100", "train-clean-360", "train-other-500"),
    "validation": ("dev-clean", "dev-other"),
    "test": ("test-clean",),
}
# AlgoPerf's counts after its filter. It does not check them, and a real folder has 263,838.
EXAMPLES = {"train": 263_840, "validation": 5348, "test": 2472}
_TOLERANCE = 0.001
# The counts that it does check, before the filter.
_UTTERANCES = {
    "train-clean-100": 28_539,
    "train-clean-360": 104_014,
    "train-other-500": 148_688,
    "dev-clean": 2703,
    "dev-other": 2864,
    "test-clean": 2620,
}
# Sizes and SHA-256 checksums, as tensorflow-datasets records them.
# fmt: off
_ARCHIVES = {
    "train-clean-100":
        (6_387_309_499, "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2"),
    "train-clean-360":
        (23_049_477_885, "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf"),
    "train-other-500":
        (30_593_501_606, "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2"),
    "dev-clean": (337_926_286, "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"),
    "dev-other": (314_305_928, "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365"),
    "test-clean": (346_663_984, "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"),
}
# fmt: on


def corpus(config: ConfigDict) -> DataSet:
    return DataSet(
        name="librispeech",
        workload="librispeech_conformer",
        what="LibriSpeech: 960 hours of English audiobooks (Panayotov et al., 2015). As in "
        f"AlgoPerf, utterances of over {_limits(config)} are left out",
        source="https://www.openslr.org/12",
        size="61 GB to download, and about as much again when prepared",
        licence="CC BY 4.0",
        folder="librispeech",
        other_folders=(".",),
        examples={split: config.examples[split] for split in PARTS},
        tolerance=_TOLERANCE,
        shards=part_files,
        count=_count,
        quick_check=_quick_check,
        downloads=tuple(
            Download(f"http://www.openslr.org/resources/12/{part}.tar.gz", size, f"sha256:{digest}")
            for part, (size, digest) in _ARCHIVES.items()
        ),
        convert=partial(_convert, config),
    )


def part_files(folder: Path, split: str) -> list[Path]:
    """Ours, or AlgoPerf's tables."""
    paths = (folder / f"{part}.{kind}" for part in PARTS[split] for kind in ("array_record", "csv"))
    return [path for path in paths if path.exists()]


def left_out_file(part: Path) -> Path:
    """Beside a part of ours, the transcripts that the filter left out of it, if it left out any."""
    return part.with_suffix(".left_out.txt")


def _count(path: Path) -> int:
    part = open_part(path)
    for index in progress(range(len(part)), f"Decoding {path.stem}"):
        part[index]
    return len(part)


def _quick_check(folder: Path, split: str) -> int:
    parts = {path.stem: open_part(path) for path in part_files(folder, split)}
    for name in PARTS[split]:
        if name not in parts:
            raise DataError(f"the split '{split}' in {folder} lacks its part {name}")
        if isinstance(part := parts[name], ArrayPart):
            part.check_files()
    return sum(map(len, parts.values()))


def _convert(config: ConfigDict, raw: Path, folder: Path) -> None:
    for split, parts in PARTS.items():
        for part in parts:
            archive, path = raw / f"{part}.tar.gz", folder / f"{part}.array_record"
            left_out: list[str] = []
            write_part(path, _short_enough(config, archive, left_out))
            total = len(open_part(path)) + len(left_out)
            if config.examples[split] == EXAMPLES[split] and total != _UTTERANCES[part]:
                raise DataError(
                    f"{archive} has {total:,} utterances, not {_UTTERANCES[part]:,} (for another "
                    f"corpus, give its count with --workload_config=examples.{split}=N)"
                )
            if left_out:
                left_out_file(path).write_text("\n".join(left_out), encoding="utf-8")
                say(
                    f"{archive.name}: left out {len(left_out):,} of {total:,} utterances of over "
                    f"{_limits(config)}, as AlgoPerf does"
                )


def _short_enough(config: ConfigDict, archive: Path, left_out: list[str]) -> Iterator[Recording]:
    """Adds the transcripts of the others to `left_out`."""
    kept = 0
    for recording in progress(_recordings(archive), f"Preparing {archive.name}"):
        with open_flac(archive, recording) as sound:
            samples = sound.frames
        if samples > config.max_samples or len(recording.transcript) > config.max_labels:
            left_out.append(recording.transcript)
        else:
            kept += 1
            yield recording
    if not kept:
        raise DataError(f"{archive} has no utterance within {_limits(config)}")


def _limits(config: ConfigDict) -> str:
    return f"{config.max_samples / SAMPLE_RATE:g} s or {config.max_labels} characters"


def _recordings(archive: Path) -> Iterator[Recording]:
    """A chapter's transcript may come before, among or after its FLAC files."""
    sounds: dict[str, bytes] = {}
    transcripts: dict[str, str] = {}
    for name, content in members(archive, only=lambda name: name.endswith((".flac", ".trans.txt"))):
        path = PurePosixPath(name)
        if path.suffix == ".flac":
            sounds[path.stem] = content
        else:
            transcripts |= _transcripts(archive, name, content)
        for key in sorted(sounds.keys() & transcripts.keys()):
            yield Recording(key, transcripts.pop(key), sounds.pop(key))
    for left, lacking in ((sounds, "transcript"), (transcripts, "FLAC file")):
        if left:
            raise DataError(f"{archive}: the utterance {min(left)} has no {lacking}")


def _transcripts(archive: Path, name: str, content: bytes) -> Iterator[tuple[str, str]]:
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise DataError(f"{archive}: {name} is not UTF-8") from None
    for number, line in enumerate(lines, 1):
        key, _, transcript = line.strip().partition(" ")
        if transcript:
            yield key, transcript
        elif key:
            raise DataError(f"{archive}: line {number} of {name} has no words after its id")
