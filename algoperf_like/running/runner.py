"""Runs plans on a pool of workers, and stores what goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import filelock

from algoperf_like.errors import InputError
from algoperf_like.records.files import StorageError, storing
from algoperf_like.records.trial import Outcome, TrialResult, write_crash
from algoperf_like.running.plan import Plan
from algoperf_like.running.pool import Pool, Worker
from algoperf_like.running.schedule import Group, Lane, Schedule
from algoperf_like.running.worker import Crash
from algoperf_like.source import Source
from algoperf_like.training.task import Task

TIME_LIMIT_FACTOR = 4  # scoring counts a time beyond 4x the best as a miss


class Observer(Protocol):
    def begin(self, title: str, pending: int, finished: int) -> None: ...
    def trial_ended(self, task: Task, result: TrialResult) -> None: ...
    def end(self) -> None: ...
    def warn(self, message: str) -> None: ...


@contextmanager
def sole_use_of(folder: Path) -> Iterator[None]:
    """The system lifts the lock when its holder dies, so a kill leaves none behind."""
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        with storing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(
                    f"{folder} is in use by another command. Wait for it, or stop it"
                ) from None
        yield
    finally:
        lock.release()


class Runner:
    def __init__(self, pool: Pool, observer: Observer, pace_setter: Source) -> None:
        self.pool = pool
        self.observer = observer
        self.crashes = 0
        self._pace_setter = pace_setter
        (self.hardware,) = pool.map("hardware", [(len(pool.workers),)])
        if isinstance(self.hardware, Crash):
            raise InputError(f"JAX does not start: {self.hardware.cause}")

    def run(self, title: str, plans: list[Plan]) -> None:
        for plan in plans:
            plan.record.hardware = plan.record.hardware or self.hardware
            plan.commit()
        schedule = Schedule(plans)
        finished = sum(len(study.results) for plan in plans for study in plan.studies)
        self.observer.begin(title, sum(group.waiting for group in schedule.groups), finished)
        running: dict[Worker, tuple[Group, Lane | None]] = {}
        try:
            while True:
                for worker in self.pool.idle:
                    if group := schedule.group_for(worker):
                        running[worker] = group, self._start(worker, group)
                if not running:
                    return
                worker, reply = self.pool.next_reply()
                if isinstance(reply, InputError | StorageError):
                    raise reply
                group, lane = running.pop(worker)
                if lane:
                    self._trial_ended(group, lane, reply)
                else:
                    self._prepared(group, reply)
        except BaseException:
            self.pool.close()  # while the folder is still locked: workers save as they stop
            raise
        finally:
            self.observer.end()

    def _start(self, worker: Worker, group: Group) -> Lane | None:
        if group.ready:
            lane = group.take()
            worker.send("train", lane.next_task(), self.hardware)
            return lane
        record, arena = group.plan.record, group.arena
        unpaced = record.rules.clock == "time" and not record.workloads[arena.ref.name].time_limit_s
        worker.send("prepare", arena, self._pace_setter if unpaced else None, record.rules)
        return None

    def _prepared(self, group: Group, reply: Any) -> None:
        name, record = group.arena.ref.name, group.plan.record
        if isinstance(reply, Crash):
            raise InputError(f"workload '{name}' cannot be prepared: {reply.cause}")
        drift, step_time_s = reply
        if drift:
            self.observer.warn(f"the target of {name} may be stale: {drift} from when it was set")
        if step_time_s:
            entry = record.workloads[name]
            steps = entry.step_budget * record.rules.budget_factor
            entry.time_limit_s = TIME_LIMIT_FACTOR * step_time_s * steps
            group.plan.save()
        group.ready = True

    def _trial_ended(self, group: Group, lane: Lane, reply: TrialResult | Crash) -> None:
        task = lane.tasks.pop(0)
        if isinstance(reply, Crash):
            self.crashes += 1
            result = TrialResult(
                Outcome.CRASHED,
                task.trial.seed,
                task.submission_hash,
                task.entry.workload_hash,
                hardware=self.hardware,
                cause=reply.cause,
            )
            write_crash(task.folder, task.trial.hparams, result, reply.traceback)
        else:
            result = lane.study.results[task.trial.id.trial] = reply
        group.put(lane)
        self.observer.trial_ended(task, result)
