"""What a job does on its node: starts `run` on its share, and stops it in time to be requeued."""

import signal
import subprocess
import sys
from pathlib import Path

import submitit
from submitit.core.utils import UncompletedJobError

from algoperf_like._core.running.slurm.arrays import read_job
from algoperf_like._core.running.slurm.queue import standings

_PORTS = range(20_000, 32_000)  # below those that Linux hands out by itself


class Launch(submitit.helpers.Checkpointable):
    """submitit pickles this, and calls it once on each node of the job."""

    def __call__(self, arguments: list[str], address: str) -> None:
        place = submitit.JobEnvironment()
        command = [
            sys.executable,
            "-P",
            "-m",
            "algoperf_like",
            *arguments,
            f"--slurm_job={address}",
        ]
        if place.num_tasks > 1:
            port = _PORTS[int(place.raw_job_id) % len(_PORTS)]
            command += [
                f"--coordinator_address={place.hostnames[0]}:{port}",
                f"--num_processes={place.num_tasks}",
                f"--process_id={place.global_rank}",
            ]
        stopped = False

        def stop(*_: object) -> None:
            nonlocal stopped
            stopped = True
            child.terminate()

        # Slurm warns every process of a job. The command and its workers inherit deafness to it.
        warning = signal.Signals[f"SIG{place.USR_SIG}"]
        requeue = signal.signal(warning, signal.SIG_IGN)
        child = subprocess.Popen(command)
        signal.signal(warning, stop)
        signal.signal(signal.SIGTERM, stop)
        status = child.wait()
        if status and not stopped:
            raise SystemExit(_exit_status(status))
        if status and place.global_rank == 0 and _still_running(Path(address)):
            signal.signal(warning, requeue)
            try:
                signal.raise_signal(warning)
            except UncompletedJobError:
                raise SystemExit(
                    "error: it met its time limit more than --slurm_max_timeouts times"
                ) from None


def _exit_status(status: int) -> int | str:
    return status if status > 0 else f"error: it was killed by {signal.Signals(-status).name}"


def _still_running(address: Path) -> bool:
    """Otherwise it was cancelled, or Slurm is requeueing it already."""
    job = read_job(address)
    standing = standings([job.array]).get(job)
    return standing is not None and standing.state == "RUNNING"
