"""Adds a request to a folder's record, unless that would mix results of different kinds."""

import shlex
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path

from algoperf_like._core.catalog import builtin_submissions
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.experiment import (
    EXPERIMENT_FILE,
    SOURCE_FOLDER,
    Experiment,
    Rules,
    SubmissionEntry,
    read_experiment,
)
from algoperf_like._core.records.limits import MAX_TRIALS
from algoperf_like._core.records.trial import (
    CHECKPOINT_FOLDER,
    Outcome,
    TrialResult,
    read_result,
    trial_folder,
)
from algoperf_like._core.running.request import Arena, Entrant, Request

_PLACEMENT_FLAGS = ("--executor", "--slurm_", "--noslurm_")


class Mismatch(InputError):
    """The folder's results do not belong with those that the request would add."""


def extend_record(request: Request) -> tuple[Experiment, set[str]]:
    """The new record, and the submissions whose earlier results all go. Nothing is written.

    A part overwrites its own trials alone, so it may change the rest only if there are no others.
    """
    in_a_study = len(request.arenas) * sum(entrant.num_trials for entrant in request.entrants)
    check_plan_size(in_a_study * request.num_studies)
    if not (request.overwrite and request.part):
        return _extended(request, replacing=request.overwrite)
    try:
        return _extended(request, replacing=False)
    except Mismatch as mismatch:
        own = {
            trial_folder(request.folder, study.trial(number))
            for study, numbers in request.numbers.items()
            for number in numbers
        }
        for entrant in request.entrants:
            if other := next(
                (t for t in _begun(request.folder / entrant.name) if t not in own), None
            ):
                raise Mismatch(
                    f"{mismatch}. Here --overwrite covers only this command's part, and {other} "
                    "lies outside it"
                ) from None
        return _extended(request, replacing=True)


def check_plan_size(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"the plan has {trials:,} trials, and the limit is {MAX_TRIALS:,}. Lower --num_studies "
            "or --num_tuning_trials, or use several folders"
        )


def finished_result(trial: Path) -> TrialResult | None:
    """A crashed trial has not finished: it is run again."""
    result = read_result(trial)
    return None if result is None or result.outcome == Outcome.CRASHED else result


def _extended(request: Request, replacing: bool) -> tuple[Experiment, set[str]]:
    record = _stored_record(request, replacing)
    before = repr(record)
    for arena in request.arenas:
        _add_workload(record, arena, request.folder)
    discarded = {e.name for e in request.entrants if replacing or _is_mended(record, e, request)}
    for entrant in request.entrants:
        _add_submission(record, entrant, request, entrant.name in discarded)
    check_plan_size(record.count_trials())
    if _has_own_seed(request):
        _add_seeds(record, request, discarded)
    if request.command:
        _note_command(record, request.command, shaped_plan=repr(record) != before)
    return record, discarded


def _note_command(record: Experiment, command: str, shaped_plan: bool) -> None:
    """A command with mended Slurm flags takes the place of the one that `status` would offer."""

    def essence(text: str) -> list[str]:
        return [word for word in shlex.split(text) if not word.startswith(_PLACEMENT_FLAGS)]

    twins = [index for index, old in enumerate(record.commands) if essence(old) == essence(command)]
    if twins:
        record.commands[twins[0]] = command
    elif shaped_plan:
        record.commands.append(command)


def _stored_record(request: Request, replacing: bool) -> Experiment:
    folder = request.folder
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--experiment_dir: {folder} is a file, not a folder")
    if not (folder / EXPERIMENT_FILE).exists():
        return Experiment(request.rules)
    record = read_experiment(folder)
    if replacing and record.submissions.keys() <= {e.name for e in request.entrants}:
        # Every result goes, and with them the rules that bound the folder.
        return Experiment(request.rules, submissions=record.submissions)
    for rule in fields(Rules):
        stored, asked = getattr(record.rules, rule.name), getattr(request.rules, rule.name)
        if stored != asked and not (rule.name == "rng_seed" and _has_own_seed(request)):
            raise Mismatch(
                f"{folder / EXPERIMENT_FILE}: {rule.name} is {stored}, but this command asks for "
                f"{asked}. Repeat the folder's setting, or choose another --experiment_dir"
            )
    return record


def _add_workload(record: Experiment, arena: Arena, folder: Path) -> None:
    stored = record.workloads.setdefault(arena.ref.name, replace(arena.entry))
    for key in (
        "validation_target",
        "step_budget",
        "metric",
        "eval_period_s",
        "workload_hash",
        "held_out",
    ):
        if getattr(stored, key) != getattr(arena.entry, key):
            raise Mismatch(
                f"{folder / EXPERIMENT_FILE}: {arena.ref.name} ran with {key} "
                f"{getattr(stored, key)}, and now has {getattr(arena.entry, key)}. "
                "Choose another --experiment_dir"
            )


def _is_mended(record: Experiment, entrant: Entrant, request: Request) -> bool:
    """Mending a submission that has only crashed loses nothing, so it needs no flag."""
    stored = record.submissions.get(entrant.name)
    if stored is None or stored.submission_hash == entrant.hash:
        return False
    waited_in_a_queue = request.part and request.part.listed is not None  # its source is the older
    return not waited_in_a_queue and not any(_begun(request.folder / entrant.name))


def _begun(submission: Path) -> Iterator[Path]:
    for trial in submission.glob("study_*/*/trial_*"):
        if finished_result(trial) or (trial / CHECKPOINT_FOLDER).exists():
            yield trial


def _add_submission(record: Experiment, entrant: Entrant, request: Request, afresh: bool) -> None:
    place = request.folder / entrant.name
    stored = record.submissions.get(entrant.name)
    if stored is None and place.exists():
        raise InputError(
            f"{place} exists, and is no part of an experiment of ours. "
            "Choose another --experiment_dir"
        )
    space = entrant.space.as_json()
    if stored is None or afresh:
        stored = SubmissionEntry(entrant.hash, space, 0, entrant.num_trials, [])
        record.submissions[entrant.name] = stored
    if stored.submission_hash != entrant.hash:
        if entrant.source.path in builtin_submissions().values():
            raise Mismatch(
                f"the baseline {entrant.name} or its search space has changed since the results in "
                f"{place}. To go on with it as it was, name its stored file in --submission: "
                f"{place / SOURCE_FOLDER / entrant.source.path.name}"
            )
        changed = "source" if stored.search_space == space else "search space"
        raise Mismatch(
            f"{entrant.source.path}: its {changed} has changed since the results in {place}. "
            "Give it another name to compare both, or add --overwrite, which discards "
            "the results of every submission that the command names"
        )
    stored.num_studies = max(stored.num_studies, request.num_studies)
    stored.workloads += [a.ref.name for a in request.arenas if a.ref.name not in stored.workloads]


def _has_own_seed(request: Request) -> bool:
    """AlgoPerf's users run a study per command, and give each command another seed."""
    return request.part is not None and request.part.study is not None


def _add_seeds(record: Experiment, request: Request, discarded: set[str]) -> None:
    asked = request.rules.rng_seed
    for study, numbers in request.numbers.items():
        entry, key = record.submissions[study.submission], f"{study.workload}/{study.study}"
        place = trial_folder(request.folder, study.trial(1)).parent
        begun = key in entry.study_seeds or (place.exists() and study.submission not in discarded)
        stored = record.seed_of(*study)
        if (
            begun
            and stored != asked
            and not (request.overwrite and len(numbers) == entry.num_trials)
        ):
            raise Mismatch(
                f"{place} has the rng_seed {stored}, but this command asks for {asked}. "
                "Repeat that seed, or choose another study"
            )
        entry.study_seeds[key] = asked
