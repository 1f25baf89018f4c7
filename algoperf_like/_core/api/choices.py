"""From the names that a user gives to workloads and submissions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.source import Source
from algoperf_like._core.submission import find_submission
from algoperf_like._core.suite import Suite, load_suite, publisher_of
from algoperf_like._core.workload import WorkloadRef, find_workload


def chosen_workloads(
    suite_name: str | None, names: Sequence[str], data_dir: Path | None, config: Mapping[str, Any]
) -> tuple[Suite, list[WorkloadRef]]:
    suite = load_suite(suite_name)
    if not (names := names or suite.workloads):
        raise InputError("--suite or --workload is required. `algoperf-like list` shows both")
    found = (find_workload(name, str(data_dir.absolute()) if data_dir else None) for name in names)
    overrides = tuple(sorted(config.items()))
    refs = list(dict.fromkeys(replace(ref, overrides=overrides) for ref in found))
    _refuse_namesakes("workload", [ref.name for ref in refs])
    if not suite_name:  # full-size workloads bring their rules with them
        first, *others = (publisher_of(ref.name) if ref.is_built_in else None for ref in refs)
        suite = first if first and all(other == first for other in others) else suite
    return suite, refs


def chosen_submissions(given: Sequence[object]) -> list[Source]:
    """Baselines' names, paths, and objects."""
    if not given:
        raise InputError("--submission is required: a file of yours, or a name that `list` shows")
    sources = list(dict.fromkeys(map(_source, given)))
    _refuse_namesakes("submission", [source.path.stem for source in sources])
    return sources


def _source(given: object) -> Source:
    if isinstance(given, str | os.PathLike):
        return find_submission(os.fspath(given))
    from algoperf_like._core.api.object_source import source_of

    return source_of(given)


def _refuse_namesakes(flag: str, names: list[str]) -> None:
    folded = [name.casefold() for name in names]  # as some disks do
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"--{flag}: two are named '{name}'. Rename one of them")
