"""Follows a plan's jobs to their end, and notices those that die or will never start."""

import time
from collections import Counter
from collections.abc import Iterable

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.locks import refresh
from algoperf_like._core.records.trial import Outcome
from algoperf_like._core.running.plan import Plan, Study
from algoperf_like._core.running.runner import Observer
from algoperf_like._core.running.slurm import queue
from algoperf_like._core.running.slurm.arrays import Job

# Slurm's controller serves a whole cluster, so it is asked ever less often.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _PAUSE_GROWTH = 0.5, 30.0, 1.1


class Watch:
    def __init__(self, plan: Plan, jobs: list[Job], observer: Observer) -> None:
        self.crashes = 0
        self.deaths: list[str] = []
        self.stall: str | None = None  # why the wait was given up
        self._plan = plan
        self._observer = observer
        self._told: set[queue.Standing] = set()
        studies = {study.id: study for study in plan.studies}
        self._open: dict[Job, list[tuple[Study, int]]] = {
            job: [
                (studies[key], number)
                for key, numbers in job.numbers.items()
                if key in studies
                for number in studies[key].unfinished
                if number in numbers
            ]
            for job in jobs
        }

    def wait(self, patience_s: float) -> None:
        """Until every job has ended, or none has been seen running for `patience_s`."""
        self._observer.begin("training", self._plan.num_pending, self._plan.num_finished)
        pause_s, last_run = _FIRST_PAUSE_S, time.monotonic()
        try:
            while self._open:
                time.sleep(pause_s)
                pause_s = min(pause_s * _PAUSE_GROWTH, _LONGEST_PAUSE_S)
                hindrance = self._look()
                if not hindrance:
                    last_run = time.monotonic()
                elif time.monotonic() - last_run > patience_s:
                    self.stall = hindrance
                    return
        finally:
            self._observer.end()

    def _look(self) -> str | None:
        """Takes up new results. Returns what keeps the jobs from running, if none runs."""
        try:
            known = queue.standings({job.array for job in self._open})
        except queue.NoAnswer as error:
            return str(error)
        live = {job: known[job] for job in self._open if job in known and known[job].live}
        for job in [job for job in self._open if not (job in live and live[job].waiting)]:
            self._collect(job, ended=job not in live)
            if job not in live and (lost := self._open.pop(job)):
                self.deaths.append(
                    job.obituary(known[job].state if job in known else None, len(lost))
                )
                self._observer.warn(self.deaths[-1])
        if hopeless := [job for job, standing in live.items() if standing.hopeless]:
            queue.cancel(hopeless)
            raise InputError(
                f"{len(hopeless)} job(s) could never start, and are cancelled: Slurm's reason is "
                f"{live[hopeless[0]].reason}. Mend the --slurm_ flags, then run the command again"
            )
        for job, standing in live.items():
            if standing.held_up and standing not in self._told:
                self._told.add(standing)
                self._observer.warn(f"job {job.id} is {standing}")
        return tally(live.values()) if all(s.waiting for s in live.values()) else None

    def _collect(self, job: Job, ended: bool) -> None:
        still_open = []
        for study, number in self._open[job]:
            if ended:
                refresh(self._plan.folder, study.folder(number))
            if result := job.result_of(study.id.trial(number)):
                self.crashes += result.outcome == Outcome.CRASHED
                self._observer.trial_ended(study.task(number), result)
            else:
                still_open.append((study, number))
        self._open[job] = still_open


def tally(standings: Iterable[queue.Standing]) -> str:
    counts = Counter(map(str, standings))
    return ", ".join(f"{count} {standing}" for standing, count in counts.most_common())
