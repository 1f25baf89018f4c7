"""From a request and what a folder already holds, to the trials that are still to run."""

import shutil
import uuid
from dataclasses import dataclass, fields, replace
from pathlib import Path

from algoperf_like.errors import InputError
from algoperf_like.records.experiment import (
    EXPERIMENT_FILE,
    Experiment,
    Rules,
    SubmissionEntry,
    WorkloadEntry,
    read_experiment,
    write_experiment,
)
from algoperf_like.records.files import storing, write_atomically
from algoperf_like.records.target import Target
from algoperf_like.records.trial import (
    CHECKPOINT_FOLDER,
    Outcome,
    TrialResult,
    read_result,
    trial_folder,
)
from algoperf_like.source import Source, content_hash
from algoperf_like.training.task import Task
from algoperf_like.workload import WorkloadRef
from tuning.plan import plan_study
from tuning.search_space import SearchSpace

_SOURCE_FOLDER = "source"


class Mismatch(InputError):
    """The folder's results do not belong with those that the request would add."""


@dataclass(frozen=True)
class Arena:
    """A workload, as a worker described it."""

    ref: WorkloadRef
    entry: WorkloadEntry
    variants: list[str]
    parameter_count: int
    target: Target | None = None


@dataclass(frozen=True)
class Entrant:
    """A submission, with the space that it is tuned over."""

    source: Source
    space: SearchSpace
    num_trials: int

    @property
    def name(self) -> str:
        return self.source.path.stem

    @property
    def hash(self) -> str:
        return content_hash(self.source.hash, self.space.as_json())


@dataclass(frozen=True)
class Request:
    folder: Path
    rules: Rules
    arenas: list[Arena]
    entrants: list[Entrant]
    num_studies: int
    overwrite: bool = False
    checkpoint_every_s: float = 120.0
    command: str | None = None


@dataclass
class Study:
    """The trials of one submission on one workload, in order, with the results so far."""

    tasks: list[Task]
    results: dict[int, TrialResult]  # by trial number; a crashed trial is run again

    @property
    def pending(self) -> list[Task]:
        return [task for task in self.tasks if task.trial.id.trial not in self.results]


@dataclass
class Plan:
    request: Request
    record: Experiment
    studies: list[Study]
    discarded: set[str]  # the submissions whose earlier results go

    @property
    def pending(self) -> list[Task]:
        return [task for study in self.studies for task in study.pending]

    def commit(self) -> None:
        """Makes the folder ready for the trials. Nothing is written before this."""
        folder = self.request.folder
        for name in self.discarded:
            _discard(folder / name)
        self.save()
        for entrant in self.request.entrants:
            for name, text in entrant.source.files:
                if not (path := folder / entrant.name / _SOURCE_FOLDER / name).exists():
                    write_atomically(path, text)

    def save(self) -> None:
        write_experiment(self.request.folder, self.record)


def make_plan(request: Request) -> Plan:
    """Reads the folder, and refuses a request that would mix results of different kinds."""
    record = _stored_record(request)
    before = repr(record)
    for arena in request.arenas:
        _add_workload(record, arena, request.folder)
    discarded = {e.name for e in request.entrants if _starts_afresh(record, e, request)}
    for entrant in request.entrants:
        _add_submission(record, entrant, request, entrant.name in discarded)
    if request.command and repr(record) != before and request.command not in record.commands:
        record.commands.append(request.command)
    studies = [
        _study(request, record, entrant, arena, study, entrant.name in discarded)
        for arena in request.arenas
        for study in range(request.num_studies)
        for entrant in request.entrants
    ]
    return Plan(request, record, studies, discarded)


def _stored_record(request: Request) -> Experiment:
    folder = request.folder
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--experiment_dir: {folder} is a file, not a folder")
    if not (folder / EXPERIMENT_FILE).exists():
        return Experiment(request.rules)
    record = read_experiment(folder)
    if request.overwrite and record.submissions.keys() <= {e.name for e in request.entrants}:
        # Every result goes, and with them the rules that bound the folder.
        return Experiment(request.rules, submissions=record.submissions)
    for rule in fields(Rules):
        stored, asked = getattr(record.rules, rule.name), getattr(request.rules, rule.name)
        if stored != asked:
            raise Mismatch(
                f"{folder / EXPERIMENT_FILE}: {rule.name} is {stored}, but this command asks for "
                f"{asked}. Repeat the folder's setting, or choose another --experiment_dir"
            )
    return record


def _add_workload(record: Experiment, arena: Arena, folder: Path) -> None:
    stored = record.workloads.setdefault(arena.ref.name, replace(arena.entry))
    for key in ("validation_target", "step_budget", "metric", "workload_hash", "held_out"):
        if getattr(stored, key) != getattr(arena.entry, key):
            raise Mismatch(
                f"{folder / EXPERIMENT_FILE}: {arena.ref.name} ran with {key} "
                f"{getattr(stored, key)}, and now has {getattr(arena.entry, key)}. "
                "Choose another --experiment_dir"
            )


def _starts_afresh(record: Experiment, entrant: Entrant, request: Request) -> bool:
    """Mending a submission that has only crashed loses nothing, so it needs no flag."""
    stored = record.submissions.get(entrant.name)
    if request.overwrite or stored is None or stored.submission_hash == entrant.hash:
        return request.overwrite
    trials = (request.folder / entrant.name).glob("study_*/*/trial_*")
    return not any(_finished(trial) or (trial / CHECKPOINT_FOLDER).exists() for trial in trials)


def _finished(folder: Path) -> TrialResult | None:
    result = read_result(folder)
    return None if result is None or result.outcome == Outcome.CRASHED else result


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
        changed = "source" if stored.search_space == space else "search space"
        raise Mismatch(
            f"{entrant.source.path}: its {changed} has changed since the results in {place}. "
            "Save the file under another name to compare both, or add --overwrite, which discards "
            "the results of every submission that the command names"
        )
    stored.num_studies = max(stored.num_studies, request.num_studies)
    stored.workloads += [a.ref.name for a in request.arenas if a.ref.name not in stored.workloads]


def _study(
    request: Request, record: Experiment, entrant: Entrant, arena: Arena, study: int, afresh: bool
) -> Study:
    name, seed = arena.ref.name, request.rules.rng_seed
    submission_hash = record.submissions[entrant.name].submission_hash
    tasks = [
        Task(
            trial,
            trial_folder(request.folder.absolute(), trial.id),
            request.rules,
            arena.ref,
            record.workloads[name],
            entrant.source,
            submission_hash,
            request.checkpoint_every_s,
        )
        for trial in plan_study(entrant.name, entrant.space, name, study, entrant.num_trials, seed)
    ]
    stored = {} if afresh else {task.trial.id.trial: _finished(task.folder) for task in tasks}
    return Study(tasks, {number: result for number, result in stored.items() if result})


def _discard(folder: Path) -> None:
    """In one step, so that a kill cannot leave some old results to mix with new ones."""
    if folder.exists():
        with storing(folder):
            shutil.rmtree(folder.rename(folder.with_name(f".discarded-{uuid.uuid4().hex}")))
