"""What the commands that train share: their flags, their workers and their exit status."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from absl import flags

from algoperf_like.cli.console import path_flag, say
from algoperf_like.cli.progress import Progress
from algoperf_like.errors import InputError, Stopped
from algoperf_like.source import Source
from algoperf_like.submission import find_submission
from algoperf_like.suite import Suite, load_suite
from algoperf_like.workload import WorkloadRef, find_workload

if TYPE_CHECKING:
    from algoperf_like.running.runner import Runner


def define_training_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("suite", None, "The workloads and their rules. See `list`.", values)
    flags.DEFINE_list(
        "workload",
        [],
        "Workloads in place of the suite's: names, or files as my_task.py or my_task.py:variant.",
        values,
    )
    flags.DEFINE_string("experiment_dir", None, "The folder for the results.", values)
    flags.DEFINE_string("data_dir", None, "Passed to workloads as config.data_dir.", values)
    flags.DEFINE_integer("rng_seed", 0, "The seed of every random draw.", flag_values=values)
    define_count(values, "workers", "Trials side by side. Default: what suits the machine.")
    define_count(values, "cores_per_worker", "CPU cores that each worker is pinned to.", 1)


def define_count(
    values: flags.FlagValues, name: str, text: str, default: int | None = None
) -> None:
    flags.DEFINE_integer(name, default, text, lower_bound=1, flag_values=values)


def chosen_workloads(values: flags.FlagValues) -> tuple[Suite, list[WorkloadRef]]:
    suite = load_suite(values.suite)
    if suite.published:
        raise InputError(
            f"--suite: {suite.name} can be scored from AlgoPerf's logs, but not yet trained here"
        )
    if not (names := values.workload or suite.workloads):
        raise InputError("--suite or --workload is required. `algoperf-like list` shows both")
    data_dir = str(path_flag(values, "data_dir").absolute()) if values.data_dir else None
    refs = list(dict.fromkeys(find_workload(name, data_dir) for name in names))
    _refuse_namesakes("workload", [ref.name for ref in refs])
    return suite, refs


def chosen_submissions(names: list[str]) -> list[Source]:
    if not names:
        raise InputError("--submission is required: a file of yours, or a name that `list` shows")
    sources = list(dict.fromkeys(map(find_submission, names)))
    _refuse_namesakes("submission", [source.path.stem for source in sources])
    return sources


@contextmanager
def started_runner(values: flags.FlagValues, suite: Suite) -> Iterator["Runner"]:
    from algoperf_like.running.machine import divide_machine
    from algoperf_like.running.pool import Pool
    from algoperf_like.running.runner import Runner

    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    slots = divide_machine(values.workers, values.cores_per_worker)
    before = signal.signal(signal.SIGTERM, stop)
    try:
        with Pool(slots) as pool:
            yield Runner(pool, Progress(), find_submission(suite.pace_setter))
    except KeyboardInterrupt:
        say(f"Stopped. {_same_command(values)} goes on from here.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def exit_status(values: flags.FlagValues, runner: "Runner") -> int:
    if runner.crashes:
        say(f"error: {runner.crashes} trial(s) crashed. {_same_command(values)} retries.")
    return 1 if runner.crashes else 0


def _same_command(values: flags.FlagValues) -> str:
    discards = "clock" in values and values.overwrite  # only `run` discards trials
    return "The same command without --overwrite" if discards else "The same command"


def _refuse_namesakes(flag: str, names: list[str]) -> None:
    folded = [name.casefold() for name in names]  # as some disks do
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"--{flag}: two are named '{name}'. Rename one of the files")
