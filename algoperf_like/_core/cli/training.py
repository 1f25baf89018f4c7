"""What the commands that train share: their flags, their workers and their exit status."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from absl import flags

from algoperf_like._core.api import choices
from algoperf_like._core.api.messages import say
from algoperf_like._core.cli.assignments import parse_assignments
from algoperf_like._core.cli.console import path_flag
from algoperf_like._core.cli.device_flags import chosen_slots, define_device_flags
from algoperf_like._core.cli.device_flags import define_count as define_count
from algoperf_like._core.suite import Suite
from algoperf_like._core.workload import WorkloadRef

if TYPE_CHECKING:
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
    data_dir = path_flag(values, "data_dir") if values.data_dir else None
    config = parse_assignments("workload_config", values.workload_config)
    return choices.chosen_workloads(values.suite, values.workload, data_dir, config)


@contextmanager
def started_runner(
    values: flags.FlagValues,
    suite: Suite,
    refs: list[WorkloadRef],
    in_process: bool = False,
    only_to_plan: bool = False,
) -> Iterator["Runner"]:
    """A host that only plans may have none of the hardware that the flags ask for."""
    from algoperf_like._core.api import workers
    from algoperf_like._core.running.machine import divide_machine

    slots = divide_machine(1, platform="cpu") if only_to_plan else chosen_slots(values)
    with resumable(values), workers.started_runner(slots, suite, refs, in_process) as runner:
        yield runner


def follow_first_host(values: flags.FlagValues) -> int:
    """What every other host of a trial does. The first plans, writes and reports."""
    from algoperf_like._core.api.workers import started_pool

    with resumable(values), started_pool(chosen_slots(values)) as pool:
        (crash,) = pool.map("follow", [()])
    if crash:
        say(f"error: this host has lost the others: {crash.cause}")
    return 1 if crash else 0


@contextmanager
def resumable(values: flags.FlagValues) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"Stopped. {same_command(values)} goes on from here.")
        raise


def exit_status(values: flags.FlagValues, runner: "Runner") -> int:
    return crash_status(values, runner.crashes)


def crash_status(values: flags.FlagValues, crashes: int) -> int:
    if crashes:
        say(f"error: {crashes} trial(s) crashed. {same_command(values)} retries.")
    return 1 if crashes else 0


def same_command(values: flags.FlagValues) -> str:
    once = [f"--{n}" for n in values if isinstance(values[n], OnceFlag) and values[n].value]
    return f"The same command without {' or '.join(once)}" if once else "The same command"
