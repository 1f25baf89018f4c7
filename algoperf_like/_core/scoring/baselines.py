"""What the scorer knows of the baselines, from their files' text. It runs none of them."""

import ast
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from algoperf_like._core.contracts.catalog import builtin_submissions
from algoperf_like._core.records.experiment import SOURCE_FOLDER, Experiment, Tuning
from algoperf_like._core.records.files import is_there, read_text
from algoperf_like._core.records.results import StoredResults

_RANGES = "wide_search_space"


def searched_ranges(results: StoredResults, name: str) -> Any:
    """The ranges that a search chose a submission's list from, or None if they are not known.

    For a baseline they are those of the installed file that holds this very list.
    """
    points = results.search_spaces.get(name)
    if results.tuning.get(name) != Tuning.SEARCHED_BEFORE or not isinstance(points, list):
        return results.searched_ranges.get(name)
    rows = [tuple(point.values()) if isinstance(point, dict) else point for point in points]
    for baseline, path in builtin_submissions().items():
        if name.startswith(baseline):  # a namesake among the rivals has a suffix
            values = {
                ast.unparse(node.targets[0]): node.value
                for node in ast.parse(read_text(path)).body
                if isinstance(node, ast.Assign)
            }
            listed = values["search_space"]
            if isinstance(listed, ast.ListComp) and rows == ast.literal_eval(
                listed.generators[0].iter
            ):
                return ast.literal_eval(values[_RANGES])
    return None


def is_namesake(folder: Path, experiment: Experiment, name: str) -> bool:
    """Whether a submission bears a baseline's name and is not it, as earlier releases allowed."""
    entry, installed = experiment.submissions[name], builtin_submissions().get(name)
    if not installed:
        return False
    if entry.files and entry.files[0] != installed.name:
        return True
    stored = folder / name / SOURCE_FOLDER / installed.name
    text = read_text(stored) if is_there(stored) else None
    if entry.tuning == Tuning.SEARCHED_BEFORE or text == read_text(installed):
        return False
    # The baseline's file may have changed since, so the last command that named it decides.
    for given in reversed([given for line in experiment.commands for given in _submissions(line)]):
        if Path(given).stem == name and Path(given).parts[-3:] != stored.parts[-3:]:
            return given != name
    return text is not None and _RANGES not in text


def _submissions(command: str) -> list[str]:
    with suppress(ValueError):  # edited by hand
        for word in shlex.split(command):
            if word.startswith("--submission="):
                return word.partition("=")[2].split(",")
    return []


def own_name(name: str, taken: list[str]) -> str:
    """What a namesake of a baseline is called."""
    name = f"own_{name}"
    return own_name(name, taken) if name in taken else name


def with_own_names(folder: Path, experiment: Experiment, results: StoredResults) -> StoredResults:
    """So that no namesake becomes the yardstick, or takes a baseline's label and citation."""
    names = {
        name: own_name(name, results.submissions) if is_namesake(folder, experiment, name) else name
        for name in results.submissions
    }
    by_name: dict[str, Any] = {
        field: {names[name]: value for name, value in getattr(results, field).items()}
        for field in ("search_spaces", "tuning", "searched_ranges", "sweeps", "edits")
    }
    studies = [replace(study, submission=names[study.submission]) for study in results.studies]
    return replace(results, submissions=list(names.values()), studies=studies, **by_name)
