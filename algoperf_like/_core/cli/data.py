"""Says what data a workload needs and whether it is ready. With flags, downloads, prepares and
verifies it. Only --download uses the network.

example:
  algoperf-like data --workload=fashion_mnist --data_dir=~/data --download --prepare
"""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

from algoperf_like._core.api.messages import say
from algoperf_like._core.cli import training
from algoperf_like._core.cli.console import path_flag
from algoperf_like._core.data.problems import NotReady
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import StorageError
from algoperf_like._core.running.blame import blaming
from algoperf_like._core.workload import Workload, WorkloadRef

if TYPE_CHECKING:
    from algoperf_like._core.data.data_set import DataSet


class _Part(NamedTuple):
    data_set: "DataSet"
    data_dir: str
    ref: WorkloadRef  # of the first workload that reads it
    readers: list[str]


def define_flags(values: flags.FlagValues) -> None:
    training.define_workload_flags(values)
    flags.DEFINE_bool("download", False, "Get the public raw files, or resume doing so.", values)
    flags.DEFINE_bool("prepare", False, "Make the folder that `run` reads.", values)
    flags.DEFINE_bool("verify", False, "Read every shard, and count the examples.", values)
    flags.DEFINE_bool("overwrite", False, "Prepare again what looks ready.", values)
    flags.DEFINE_string(
        "raw_dir", None, "The raw files' folder. Default: DATA_DIR/downloads/NAME.", values
    )


def main(values: flags.FlagValues) -> int:
    if values.overwrite and not values.prepare:
        raise InputError("--overwrite needs --prepare")
    _, refs = training.chosen_workloads(values)
    raw_dir = path_flag(values, "raw_dir") if values.raw_dir else None
    failures = 0
    for part in _parts(refs):
        raw = part.data_set.raw_folder(part.data_dir, raw_dir)
        try:
            print(_outcome(values, part, raw), flush=True)
        except InputError as error:  # the others may take hours, so they go on
            say(f"error: {error}")
            failures += 1
    return 2 if failures else 0


def _parts(refs: Sequence[WorkloadRef]) -> list[_Part]:
    """Each folder once, however many workloads read it."""
    parts: dict[Path, _Part] = {}
    for ref in refs:
        with blaming(ref):
            workload = Workload(ref)
            data_sets = workload.call("data_set").parts() if workload.defines("data_set") else []
        if not data_sets:
            print(f"{ref.name} needs no data from outside.")
        for data_set in data_sets:
            part = _Part(data_set, workload.config.data_dir, ref, [])
            with blaming(ref):
                parts.setdefault(data_set.locate(part.data_dir), part).readers.append(ref.name)
    return list(parts.values())


def _outcome(values: flags.FlagValues, part: _Part, raw: Path) -> str:
    with blaming(part.ref):
        try:
            if values.download or values.prepare or values.verify:
                return _work(values, part, raw)
            return _description(part, raw)
        except StorageError as error:
            unwritable = error  # no fault of the workload's
    raise unwritable


def _work(values: flags.FlagValues, part: _Part, raw: Path) -> str:
    data_set = part.data_set
    wanted = values.overwrite or _problem(part) is not None
    if values.download and wanted and raw != data_set.installed:
        for download in data_set.downloads:
            say(f"getting {download.url}")
            download.fetch(raw)
    if values.prepare and wanted:
        say(f"preparing {data_set.name} from {raw}")
        for needed in data_set.needs if not data_set.downloads + data_set.by_hand else ():
            needed.check(part.data_dir, part.ref.flags)  # it is made from those
        data_set.prepare(part.data_dir, raw)
    folder = data_set.locate(part.data_dir)
    if values.verify:
        counts = data_set.verify(part.data_dir, part.ref.flags)
        return f"{data_set.name} is whole, in {folder}: {_counts(counts)}"
    if wanted and not values.prepare:
        lacking = data_set.missing_from(raw)
        return f"{data_set.name}: {raw} " + (
            f"still lacks {', '.join(lacking)}" if lacking else "has all that --prepare needs"
        )
    return f"{data_set.name} is ready, in {folder}"


def _problem(part: _Part) -> str | None:
    try:
        replace(part.data_set, needs=()).check(part.data_dir, part.ref.flags)
    except NotReady as error:
        return str(error).removeprefix(f"{part.data_set.name}: ")
    return None


def _description(part: _Part, raw: Path) -> str:
    data_set = part.data_set
    names = [download.name for download in data_set.downloads]
    unchecked = sum(download.checksum is None for download in data_set.downloads)
    rows = {
        "what": data_set.what,
        "from": data_set.source,
        "size": data_set.size,
        "licence": data_set.licence,
        "splits": _counts(dict(data_set.examples)),
        "public": textwrap.shorten(", ".join(names), 300)
        + (f" ({unchecked} of {len(names)} with no known checksum)" if unchecked else ""),
        "by hand": textwrap.shorten(", ".join(data_set.by_hand), 300),
        "raw in": str(raw) if names or data_set.by_hand else "",
        "state": _problem(part) or f"ready, in {data_set.locate(part.data_dir)}",
    }
    lines = (f"  {label:<8} {text}\n" for label, text in rows.items() if text)
    return f"{data_set.name}, for {', '.join(part.readers)}\n{''.join(lines)}"


def _counts(counts: dict[str, int] | dict[str, int | None]) -> str:
    return ", ".join(f"{split} {n:,}" if n is not None else split for split, n in counts.items())
