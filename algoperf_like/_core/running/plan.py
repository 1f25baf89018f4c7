"""From a request and what a folder already holds, to the trials that are still to run."""

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.experiment import (
    SOURCE_FOLDER,
    Experiment,
    read_experiment,
    write_experiment,
)
from algoperf_like._core.records.files import storing, write_atomically
from algoperf_like._core.records.locks import Locks, refresh
from algoperf_like._core.records.logs import write_logs
from algoperf_like._core.records.trial import TrialResult, trial_folder
from algoperf_like._core.running.extension import Mismatch, extend_record, finished_result
from algoperf_like._core.running.part import StudyId
from algoperf_like._core.running.request import Arena, Entrant, Request
from algoperf_like._core.training.task import Task
from algoperf_like._tuning.plan import plan_study

__all__ = ["Arena", "Entrant", "Mismatch", "Plan", "Request", "Study", "make_plan"]

_RECORD_LOCK = "record"
_MOST_PARAMETERS_KEPT = 100_000_000


@dataclass(eq=False)
class Study:
    """A command's trials of one submission on one workload, with the results so far."""

    plan: "Plan" = field(repr=False)
    id: StudyId
    entrant: Entrant
    arena: Arena
    numbers: Sequence[int]
    # Off in a study that commands share: what stops would depend on which of them is ahead.
    stop_beaten: bool
    results: dict[int, TrialResult] = field(default_factory=dict)  # of finished trials, by number

    @property
    def unfinished(self) -> list[int]:
        return [number for number in self.numbers if number not in self.results]

    @cached_property
    def tasks(self) -> list[Task]:
        """Made when first needed, since drawing the points is most of the cost of a plan."""
        request, record, entrant = self.plan.request, self.plan.record, self.entrant
        name, workload, study = self.id
        seed = record.seed_of(*self.id)
        small = self.arena.parameter_count <= _MOST_PARAMETERS_KEPT
        keep_weights = small if request.keep_weights is None else request.keep_weights
        return [
            Task(
                trial,
                self.folder(trial.id.trial),
                record.rules,
                self.arena.ref,
                record.workloads[workload],
                entrant.source,
                record.submissions[name].submission_hash,
                request.checkpoint_every_s,
                request.log_every,
                keep_weights,
            )
            for trial in plan_study(name, entrant.space, workload, study, entrant.num_trials, seed)
            if trial.id.trial in self.numbers
        ]

    def task(self, number: int) -> Task:
        return self.tasks[self.numbers.index(number)]

    def folder(self, number: int) -> Path:
        return trial_folder(self.plan.folder, self.id.trial(number))

    def read(self, number: int) -> TrialResult | None:
        """Takes up the trial's result, if it has finished."""
        if result := finished_result(self.folder(number)):
            self.results[number] = result
        return result

    def write_logs(self, number: int) -> None:
        metric, formats = self.arena.entry.metric, self.plan.request.logs
        write_logs(self.folder(number), self.id.trial(number), metric, formats)


@dataclass(eq=False)
class Plan:
    request: Request
    record: Experiment
    studies: list[Study] = field(default_factory=list)
    tried: set[str] = field(default_factory=set)  # the workloads whose fingerprint is checked

    @cached_property
    def folder(self) -> Path:
        return self.request.folder.absolute()

    @property
    def num_pending(self) -> int:
        return sum(len(study.numbers) - len(study.results) for study in self.studies)

    @property
    def num_finished(self) -> int:
        return sum(len(study.results) for study in self.studies)

    def commit(self, locks: Locks, hardware: dict[str, Any] | None) -> None:
        """Makes the folder ready for the trials. Nothing is written before this.

        The record is extended anew, since another command may have added to it meanwhile.
        """
        with locks.holding(_RECORD_LOCK):
            refresh(self.folder)
            record, discarded = extend_record(self.request)
            record.hardware = record.hardware or (hardware and record.rules.fingerprint(hardware))
            self._clear(locks, discarded)
            write_experiment(self.request.folder, record)
            for entrant in self.request.entrants:
                locks.take(("submission", entrant.name), shared=True)
                for name, text in entrant.source.files:
                    if not (path := self.folder / entrant.name / SOURCE_FOLDER / name).exists():
                        write_atomically(path, text)
        for name, entry in self.record.workloads.items():  # tasks already made refer to these
            entry.time_limit_s = record.workloads.get(name, entry).time_limit_s
            record.workloads[name] = entry
        self.record = record

    def agree_time_limit(self, locks: Locks, workload: str, measured_s: float) -> None:
        """The first measurement to be stored binds every command on the folder."""
        with locks.holding(_RECORD_LOCK):
            refresh(self.folder)
            stored = read_experiment(self.folder)
            entry = stored.workloads[workload]
            if not entry.time_limit_s:
                entry.time_limit_s = measured_s
                write_experiment(self.folder, stored)
        self.record.workloads[workload].time_limit_s = entry.time_limit_s

    def _clear(self, locks: Locks, submissions: set[str]) -> None:
        doomed: dict[object, Path] = {("submission", n): self.folder / n for n in submissions}
        for study in self.studies if self.request.overwrite else []:
            if study.id.submission not in submissions:
                doomed |= {study.id.trial(n): study.folder(n) for n in study.numbers}
        for lock, folder in doomed.items():
            if folder.exists():
                if not locks.take(lock):
                    raise InputError(f"{folder} cannot be replaced while another command runs it")
                _discard(folder)
                locks.release(lock)


def make_plan(request: Request) -> Plan:
    """Reads the folder, and refuses a request that would mix results of different kinds."""
    plan = Plan(request, extend_record(request)[0])
    entrants = {entrant.name: entrant for entrant in request.entrants}
    arenas = {arena.ref.name: arena for arena in request.arenas}
    stored = {name for name in entrants if (plan.folder / name).exists() and not request.overwrite}
    for key, numbers in request.numbers.items():
        entrant = entrants[key.submission]
        stop_beaten = request.rules.stop_beaten and len(numbers) == entrant.num_trials
        study = Study(plan, key, entrant, arenas[key.workload], numbers, stop_beaten)
        plan.studies.append(study)
        for number in numbers if key.submission in stored else ():
            study.read(number)
    return plan


def _discard(folder: Path) -> None:
    """In one step, so that a kill cannot leave some old results to mix with new ones."""
    with storing(folder):
        shutil.rmtree(folder.rename(folder.with_name(f".discarded-{uuid.uuid4().hex}")))
