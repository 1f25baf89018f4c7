"""Submits the trials that no live job has."""

import os
import shlex
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

from algoperf_like._core.catalog import PACKAGE
from algoperf_like._core.errors import InputError, require
from algoperf_like._core.records.files import storing
from algoperf_like._core.records.locks import Locks
from algoperf_like._core.running.part import Numbers
from algoperf_like._core.running.plan import Plan
from algoperf_like._core.running.slurm import queue
from algoperf_like._core.running.slurm.arrays import Job, JobArray, read_arrays, write_array
from algoperf_like._core.running.slurm.packing import pack

_LONGEST_ARRAY = 1000  # Slurm's default limit


@dataclass(frozen=True)
class Cluster:
    arguments: list[str]  # of the command that each job starts
    options: dict[str, Any]  # sbatch's, by name
    nodes: int
    cpus: int  # on each node
    workers: int  # in each job
    time_min: int
    pack_min: float
    max_jobs: int
    max_timeouts: int

    def shares(self, plan: Plan, live: list[Job]) -> list[Numbers]:
        queued = {trial for job in live for trial in job.trials()}
        full_s = 60 * min(self.pack_min, self.time_min)
        return pack(plan, queued, self.workers, full_s, 60 * self.time_min)


def check_host(folder: Path) -> None:
    """What can be refused before any work."""
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise InputError(
                f"--executor=slurm: {program} is not on the PATH. Run this on a host of the "
                "cluster, or use --executor=local, or --shard with another scheduler"
            )
    require("submitit", extra="slurm")
    for character in str(folder.absolute()):
        if character in "%\\" or not character.isprintable():
            raise InputError(
                f"--experiment_dir: Slurm would not take the {character!r} in "
                f"{str(folder.absolute())!r} as text. Choose a path without it"
            )


def live_jobs(plan: Plan) -> list[Job]:
    """Those that are queued or running with some of the plan's studies."""
    hashes = {entrant.name: entrant.hash for entrant in plan.request.entrants}
    known = queue.standings(read_arrays(plan.folder))
    live = [job for job, standing in known.items() if standing.live]
    ours = [job for job in live if not plan.request.numbers.keys().isdisjoint(job.numbers)]
    changed = {
        array
        for array in {job.array for job in live}
        if any(hashes.get(entrant.name, entrant.hash) != entrant.hash for entrant in array.entrants)
    }
    overwritten = ours if plan.request.overwrite else []
    if stale := [job for job in live if job.array in changed] + overwritten:
        raise InputError(
            f"{plan.request.folder} has live jobs whose results this command would replace. "
            f"Wait for them, or end them with `{queue.cancel_command(stale)}`"
        )
    return ours


def submit(plan: Plan, cluster: Cluster) -> tuple[list[Job], list[Job]]:
    """The plan's jobs: those that were live already, and the new ones."""
    with Locks(plan.request.folder) as locks, locks.holding("queue"):
        live = live_jobs(plan)
        plan.commit(locks, hardware=None)  # this host's is not that of the nodes
        shares = cluster.shares(plan, live)
        new: list[Job] = []
        for start in range(0, len(shares), _LONGEST_ARRAY):
            jobs = shares[start : start + _LONGEST_ARRAY]
            array = write_array(plan.folder, plan.request.entrants, jobs)
            _send(array, cluster, live + new)
            new += array.jobs
    return live, new


def _send(array: JobArray, cluster: Cluster, earlier: list[Job]) -> None:
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    from algoperf_like._core.running.slurm.launch import Launch

    # -P keeps a user's random.py or absl/ in the working directory from hiding a library.
    python = shlex.join([sys.executable, "-P"])
    executor = submitit.SlurmExecutor(array.folder, cluster.max_timeouts, python=python)
    executor.update_parameters(
        job_name=array.name,
        time=cluster.time_min,
        nodes=cluster.nodes,
        ntasks_per_node=1,
        cpus_per_task=cluster.cpus,
        array_parallelism=cluster.max_jobs,
        wckey=None,
        stderr_to_stdout=True,
        additional_parameters={"requeue": True} | cluster.options,
        # Slurm 22.05's srun does not inherit the number of cores.
        srun_args=[f"--cpus-per-task={cluster.cpus}", "--kill-on-bad-exit=1"],
    )
    addresses = [str(job.address) for job in array.jobs]
    try:
        # submitit prints sbatch's complaint as well as raising it.
        with (
            storing(array.folder),
            _environment_for_jobs(),
            _time_limit(),
            redirect_stderr(StringIO()),
        ):
            executor.map_array(Launch(), [cluster.arguments] * len(addresses), addresses)
    except (FailedJobError, FailedSubmissionError) as error:
        if isinstance(error.__cause__, queue.NoAnswer):
            raise error.__cause__ from None  # Slurm may have taken the jobs, so their order stays
        if isinstance(error, FailedJobError):
            shutil.rmtree(array.folder)
        rest = f" {len(earlier)} earlier job(s) stay in the queue." if earlier else ""
        raise InputError(
            f"Slurm rejected the jobs: {' '.join(str(error).split()).rstrip('.')}. "
            f"Mend the --slurm_ flags, then run the command again.{rest}"
        ) from None


@contextmanager
def _environment_for_jobs() -> Iterator[None]:
    """Jobs inherit it. submitit's own clean_env would also drop SLURM_CONF, which sbatch needs."""
    before = dict(os.environ)
    if "SLURM_JOB_ID" in before:  # the resources of an interactive job must not bind the new ones
        for name in before:
            if name.startswith(("SLURM_", "SRUN_")) and not name.startswith("SLURM_CONF"):
                del os.environ[name]
    # A clone may not be installed. On PYTHONPATH, site-packages would hide the standard library.
    if PACKAGE.parent.name not in ("site-packages", "dist-packages"):
        folders = before.get("PYTHONPATH"), str(PACKAGE.parent)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    try:
        yield
    finally:
        os.environ.pop("PYTHONPATH", None)
        os.environ.update(before)


@contextmanager
def _time_limit() -> Iterator[None]:
    """sbatch tries for ever while the queue is full, and submitit would wait for it."""

    def expire(*_: object) -> None:
        raise queue.NoAnswer(
            f"sbatch gave no answer in {queue.SECONDS_TO_ANSWER} s. Run the command again later"
        )

    before = signal.signal(signal.SIGALRM, expire)
    signal.alarm(queue.SECONDS_TO_ANSWER)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
