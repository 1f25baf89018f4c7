"""What `run` and `status` say and do about Slurm jobs."""

import shlex
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from absl import flags

from algoperf_like._core.api.messages import say, warn
from algoperf_like._core.api.progress import Progress
from algoperf_like._core.cli.console import PROGRAM
from algoperf_like._core.cli.training import crash_status, same_command
from algoperf_like._core.running.plan import Plan
from algoperf_like._core.running.runner import use_of
from algoperf_like._core.running.slurm import queue
from algoperf_like._core.running.slurm.arrays import read_arrays
from algoperf_like._core.running.slurm.submit import Cluster, live_jobs, submit
from algoperf_like._core.running.slurm.watch import Watch, tally
from algoperf_like._tuning.plan import TrialId


class Ending(NamedTuple):
    status: int
    jobs_ended: bool


def preview(plan: Plan, cluster: Cluster) -> int:
    """Prints how many jobs there would be, and returns how many workers could train at once."""
    live = live_jobs(plan)
    count = len(cluster.shares(plan, live))
    print(f"{count} Slurm job(s) to submit" + (f", {len(live)} in the queue." if live else "."))
    return cluster.workers * max(1, min(count + len(live), cluster.max_jobs))


def train(values: flags.FlagValues, plan: Plan, cluster: Cluster) -> Ending:
    with use_of(plan.request.folder, shared=True):
        live, new = submit(plan, cluster)
    if live:
        say(f"{len(live)} job(s) are in the queue already, and are not submitted again.")
    for array in dict.fromkeys(job.array for job in new):
        say(f"Submitted {len(array.jobs)} job(s) as {array.slurm_id}. Logs: {array.folder}")
    folder_flag = shlex.quote(f"--experiment_dir={plan.request.folder}")
    leaving = (
        f"The jobs stay in the queue. {same_command(values)} waits for them, "
        f"`{PROGRAM} status {folder_flag}` shows them, and `{queue.cancel_command(live + new)}` "
        "ends them."
    )
    if (live or new) and not values.slurm_wait:
        say(leaving)
        return Ending(0, jobs_ended=False)
    watch = Watch(plan, live + new, Progress())
    try:
        watch.wait(60 * values.slurm_patience_min)
    except KeyboardInterrupt:
        say(f"Stopped waiting. {leaving}")
        raise
    if watch.stall:
        say(
            f"error: no job was seen running for {values.slurm_patience_min:g} min "
            f"(--slurm_patience_min): {watch.stall}. {leaving}"
        )
        return Ending(1, jobs_ended=False)
    if watch.deaths:
        say(f"error: {len(watch.deaths)} job(s) died. {same_command(values)} retries.")
    return Ending(crash_status(values, watch.crashes) or int(bool(watch.deaths)), jobs_ended=True)


def job_news(folder: Path, unfinished: Set[TrialId]) -> list[str]:
    """The live jobs, and each job that was the last to have a trial and did not end it."""
    arrays = read_arrays(folder) if unfinished else []
    try:
        known = queue.standings(arrays)
    except queue.NoAnswer as error:
        warn(f"the state of the Slurm jobs is unknown: {error}")
        return []
    live = [standing for standing in known.values() if standing.live]
    news, untold = [f"Slurm jobs: {tally(live)}"] if live else [], set(unfinished)
    for job in (job for array in arrays for job in array.jobs):
        trials, standing = untold.intersection(job.trials()), known.get(job)
        untold -= trials
        if not (standing and standing.live) and (lost := sum(not job.result_of(t) for t in trials)):
            news.append(job.obituary(standing.state if standing else None, lost))
    return news
