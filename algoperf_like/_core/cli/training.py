"""What the commands that train share: their flags, their workers and their exit status."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from absl import flags

from algoperf_like._core.cli.assignments import parse_assignments
from algoperf_like._core.cli.console import path_flag, say, warn
from algoperf_like._core.cli.device_flags import chosen_slots, define_device_flags
from algoperf_like._core.cli.device_flags import define_count as define_count
from algoperf_like._core.cli.progress import Progress
from algoperf_like._core.errors import InputError, Stopped
from algoperf_like._core.running.in_process import InProcessPool
from algoperf_like._core.source import Source
from algoperf_like._core.submission import find_submission
from algoperf_like._core.suite import Suite, load_suite, publisher_of
from algoperf_like._core.workload import SPEED_KEYS, WorkloadRef, find_workload

if TYPE_CHECKING:
    from algoperf_like._core.running.machine import Slot
    from algoperf_like._core.running.pool import Pool
    from algoperf_like._core.running.runner import Runner


def define_training_flags(values: flags.FlagValues) -> None:
    define_workload_flags(values)
    flags.DEFINE_string("experiment_dir", None, "The folder for the results.", values)
    flags.DEFINE_integer("rng_seed", 0, "The seed of every random draw.", flag_values=values)
    define_device_flags(values)


def define_workload_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("suite", None, "The workloads and their rules. See `list`.", values)
    flags.DEFINE_list(
        "workload",
        [],
        "Workloads in place of the suite's: names, or files as my_task.py or my_task.py:variant.",
        values,
    )
    flags.DEFINE_string("data_dir", None, "Passed to workloads as config.data_dir.", values)
    flags.DEFINE_multi_string(
        "workload_config", [], "Changes to the workloads' configs, as key=value,key=value.", values
    )


class OnceFlag(flags.BooleanFlag):
    """A switch that begins anew, and so is left out of the command that resumes."""


def define_once_flag(values: flags.FlagValues, name: str, text: str) -> None:
    flags.DEFINE_flag(OnceFlag(name, False, text), values)


def chosen_workloads(values: flags.FlagValues) -> tuple[Suite, list[WorkloadRef]]:
    suite = load_suite(values.suite)
    if not (names := values.workload or suite.workloads):
        raise InputError("--suite or --workload is required. `algoperf-like list` shows both")
    data_dir = str(path_flag(values, "data_dir").absolute()) if values.data_dir else None
    overrides = tuple(sorted(parse_assignments("workload_config", values.workload_config).items()))
    found = (find_workload(name, data_dir) for name in names)
    refs = list(dict.fromkeys(replace(ref, overrides=overrides) for ref in found))
    _refuse_namesakes("workload", [ref.name for ref in refs])
    if not values.suite:  # full-size workloads bring their rules with them
        first, *others = (publisher_of(ref.name) if ref.is_built_in else None for ref in refs)
        suite = first if first and all(other == first for other in others) else suite
    return suite, refs


def chosen_submissions(names: list[str]) -> list[Source]:
    if not names:
        raise InputError("--submission is required: a file of yours, or a name that `list` shows")
    sources = list(dict.fromkeys(map(find_submission, names)))
    _refuse_namesakes("submission", [source.path.stem for source in sources])
    return sources


@contextmanager
def started_runner(
    values: flags.FlagValues, suite: Suite, in_process: bool = False, only_to_plan: bool = False
) -> Iterator["Runner"]:
    """A host that only plans may have none of the hardware that the flags ask for."""
    from algoperf_like._core.running.machine import divide_machine, unused_gpu_warning
    from algoperf_like._core.running.runner import Runner

    slots = divide_machine(1, platform="cpu") if only_to_plan else chosen_slots(values)
    with _started_pool(values, slots, in_process) as pool:
        changes = values.workload_config if "workload_config" in values else []
        config = parse_assignments("workload_config", changes)
        layout = {key: config[key] for key in SPEED_KEYS if key in config}
        runner = Runner(pool, Progress(), find_submission(suite.pace_setter), layout)
        if warning := unused_gpu_warning(runner.hardware["platform"], slots[0].platform):
            warn(warning)
        yield runner


def follow_first_host(values: flags.FlagValues) -> int:
    """What every other host of a trial does. The first plans, writes and reports."""
    with _started_pool(values, chosen_slots(values)) as pool:
        (crash,) = pool.map("follow", [()])
    if crash:
        say(f"error: this host has lost the others: {crash.cause}")
    return 1 if crash else 0


@contextmanager
def _started_pool(
    values: flags.FlagValues, slots: list["Slot"], in_process: bool = False
) -> Iterator["Pool"]:
    from algoperf_like._core.running.pool import Pool

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # schedulers repeat it while trials are saving
        raise Stopped(number)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        with InProcessPool(slots[0]) if in_process else Pool(slots) as pool:
            try:
                yield pool
            finally:
                if slots[0].meeting and not values.process_id and pool.idle:
                    with suppress(InputError):
                        pool.map("disband", [()])
    except KeyboardInterrupt:
        say(f"Stopped. {same_command(values)} goes on from here.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def exit_status(values: flags.FlagValues, runner: "Runner") -> int:
    return crash_status(values, runner.crashes)


def crash_status(values: flags.FlagValues, crashes: int) -> int:
    if crashes:
        say(f"error: {crashes} trial(s) crashed. {same_command(values)} retries.")
    return 1 if crashes else 0


def same_command(values: flags.FlagValues) -> str:
    once = [f"--{n}" for n in values if isinstance(values[n], OnceFlag) and values[n].value]
    return f"The same command without {' or '.join(once)}" if once else "The same command"


def _refuse_namesakes(flag: str, names: list[str]) -> None:
    folded = [name.casefold() for name in names]  # as some disks do
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"--{flag}: two are named '{name}'. Rename one of the files")
