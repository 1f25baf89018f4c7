"""WMT's German and English text, from its archives into tensorflow-datasets' layout."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from algoperf_like.toolkit import DataError, DataSet, Download, members, say, tfds_data_set


class Subset(NamedTuple):
    name: str  # tensorflow-datasets' own
    archive: Download
    german: str
    english: str


def _parallel(name: str, archive: Download, stem: str) -> Subset:
    return Subset(name, archive, f"{stem}.de", f"{stem}.en")


# Addresses, sizes and checksums are those that tensorflow-datasets records.
_EUROPARL = Download(
    "http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
    657_632_379,
    "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
)
_COMMON_CRAWL = Download(
    "http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
    918_311_367,
    "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
)
_NEWS_COMMENTARY = Download(
    "http://data.statmt.org/wmt17/translation-task/training-parallel-nc-v12.tgz",
    168_591_139,
    "sha256:2b45f30ef1d550d302fd17dd3a5cbe19134ccc4c2cf50c2dae534aee600101a2",
)
_RAPID = Download(
    "http://data.statmt.org/wmt18/translation-task/rapid2016.tgz",
    161_050_516,
    "sha256:41557dd5d8f0ed3a6d98bce3b798b1a9d3b68361eb99d902329ddbb943a6b55a",
)
_NEWS_TESTS = Download(
    "http://data.statmt.org/wmt19/translation-task/dev.tgz",
    38_654_961,
    "sha256:7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
)
SUBSETS = {
    "train": [
        _parallel("europarl_v7", _EUROPARL, "training/europarl-v7.de-en"),
        _parallel("commoncrawl", _COMMON_CRAWL, "commoncrawl.de-en"),
        _parallel("newscommentary_v12", _NEWS_COMMENTARY, "training/news-commentary-v12.de-en"),
        _parallel("rapid_2016", _RAPID, "rapid2016.de-en"),
    ],
    "validation": [_parallel("newstest2013", _NEWS_TESTS, "dev/newstest2013")],
    "test": [
        Subset(
            "newstest2014",
            _NEWS_TESTS,
            "dev/newstest2014-deen-src.de.sgm",
            "dev/newstest2014-deen-ref.en.sgm",
        )
    ],
}
_SEGMENT = re.compile(rb'<seg id="\d+">(.*)</seg>')
_SHARDS, _BLOCK = 16, 16  # of the real training split, and of tensorflow-datasets' reader


def training_text(config: ConfigDict) -> DataSet:
    what = (
        "WMT17's German-English training pairs. As in AlgoPerf, training leaves out pairs of over "
        f"{config.max_length} tokens; it reports how many after its first epoch"
    )
    return _data_set(config, 17, ["train"], what, "1.9 GB to download", (held_out_text(config),))


def held_out_text(config: ConfigDict) -> DataSet:
    what = "WMT's German-English newstest2013 (validation) and newstest2014 (test)"
    return _data_set(config, 14, ["validation", "test"], what, "39 MB to download", ())


def _data_set(
    config: ConfigDict,
    year: int,
    splits: list[str],
    what: str,
    size: str,
    needs: tuple[DataSet, ...],
) -> DataSet:
    return tfds_data_set(
        f"wmt{year}_translate/de-en:1.0.0",
        lambda raw: {split: read_pairs(raw, split) for split in splits},
        roots=("wmt",),
        workload="wmt",
        what=what,
        source=f"http://www.statmt.org/wmt{year}/translation-task.html",
        size=size,
        licence="each corpus has its own terms; see the source",
        needs=needs,
        examples={split: config.examples[split] for split in splits},
        downloads=tuple(dict.fromkeys(s.archive for split in splits for s in SUBSETS[split])),
    )


def read_pairs(raw: Path, split: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The examples and keys of tensorflow-datasets' builder, and so its stored order."""
    for subset in SUBSETS[split]:
        archive = raw / subset.archive.name
        names = subset.german, subset.english
        files = dict(members(archive, only=names))
        for name in names:
            if name not in files:
                raise DataError(f"{archive} lacks {name}")
        empty = 0
        sides = (_sentences(archive, name, files.pop(name)) for name in names)
        for line, (german, english) in enumerate(itertools.zip_longest(*sides)):
            if german is None or english is None:
                shorter, longer = names if german is None else names[::-1]
                raise DataError(f"{archive}: {shorter} ends after {line:,} lines, before {longer}")
            if german and english:
                yield f"{subset.name}/0/{line}", {"de": german, "en": english}
            else:
                empty += 1
        if empty:
            say(f"{subset.name}: left out {empty:,} pairs with an empty side, as AlgoPerf does")


def interleaved(count: int) -> Iterator[int]:
    """The stored positions in the order that AlgoPerf reads them: a block of each shard in turn."""
    bounds = [round(count * shard / _SHARDS) for shard in range(_SHARDS + 1)]
    shards = list(itertools.starmap(range, itertools.pairwise(bounds)))
    for start in range(0, max(map(len, shards)), _BLOCK):
        for shard in shards:
            yield from shard[start : start + _BLOCK]


def _sentences(archive: Path, name: str, content: bytes) -> Iterator[str]:
    # Only a line feed ends a line: some sentences hold a carriage return.
    lines: Iterable[bytes] = (line.removesuffix(b"\n") for line in io.BytesIO(content))
    if name.endswith(".sgm"):  # not well-formed, so no parser takes it
        lines = (match[1] for match in map(_SEGMENT.match, lines) if match)
    for number, line in enumerate(lines, 1):
        try:
            yield line.decode()
        except UnicodeDecodeError:
            raise DataError(f"{archive}: sentence {number:,} of {name} is not UTF-8") from None
