"""The flags of `run --executor=slurm`."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from algoperf_like._core.cli.training import define_count
from algoperf_like._core.errors import InputError

if TYPE_CHECKING:
    from algoperf_like._core.running.slurm.submit import Cluster

_PASSED_ON = ("partition", "account", "qos", "constraint")
_CPUS_PER_GPU = 4
# A job is warned 90 to 150 s before its end, and needs time to train before that.
_SHORTEST_TIME_MIN = 5
_OPTION = re.compile(r"--([a-z][a-z-]+)(?:=(.*))?")
# The jobs are found, requeued and counted by these.
_OUR_OPTIONS = (
    *("array", "chdir", "cpus-per-task", "error", "job-name", "no-requeue", "nodes", "ntasks"),
    *("ntasks-per-node", "output", "parsable", "signal", "test-only", "time", "wait", "wrap"),
)


def define_slurm_flags(values: flags.FlagValues) -> None:
    def define_number(name: str, default: float, least: float, text: str) -> None:
        define: Any = flags.DEFINE_integer if isinstance(default, int) else flags.DEFINE_float
        define(name, default, text, lower_bound=least, flag_values=values)

    flags.DEFINE_enum(
        "executor", "local", ["local", "slurm"], "Train here, or in Slurm jobs.", values
    )
    for name in _PASSED_ON:
        flags.DEFINE_string(f"slurm_{name}", None, f"sbatch's --{name}.", values)
    define_count(values, "slurm_nodes", "Nodes of a job, which train each trial together.", 1)
    define_count(values, "slurm_gpus", "GPUs on each node.")
    define_count(values, "slurm_cpus", "Cores on each node. Default: the workers', or 4 a GPU.")
    define_count(values, "slurm_mem_gb", "Memory on each node. Default: the cluster's.")
    flags.DEFINE_string(
        "slurm_options", None, "More for sbatch, as '--exclusive --gres=gpu:a100:1'.", values
    )
    define_number("slurm_time_min", 240, _SHORTEST_TIME_MIN, "A job's time limit, in minutes.")
    define_number("slurm_max_timeouts", 20, 0, "How often a job may go on after its time limit.")
    define_number("slurm_pack_min", 10.0, 0, "Minutes of training to pack into one job.")
    define_count(values, "slurm_max_jobs", "Jobs of an array that may run at once.", 256)
    flags.DEFINE_bool("slurm_check", True, "Check the data and submissions here too.", values)
    flags.DEFINE_bool("slurm_wait", True, "Follow the jobs, then print the leaderboard.", values)
    define_number("slurm_patience_min", 120.0, 0, "Stop waiting when no job has run for so long.")
    flags.DEFINE_string("slurm_job", None, "Set by each job, to find its trials.", values)


def chosen_cluster(
    values: flags.FlagValues, given: dict[str, list[str]], folder: Path
) -> "Cluster | None":
    """`given` has the flags that the jobs are to repeat."""
    ours = [name for name in given if name.startswith("slurm_") and name != "slurm_job"]
    if values.executor != "slurm":
        if ours:
            raise InputError(f"--{ours[0]} needs --executor=slurm")
        return None
    from algoperf_like._core.running.slurm.submit import Cluster, check_host

    for name in ("hparams", "coordinator_address"):
        if name in given:
            raise InputError(f"--{name} and --executor=slurm exclude each other")
    workers, devices = _workers_and_devices(values)
    arguments = {name: words for name, words in given.items() if name not in (*ours, "executor")}
    # Left to itself, a job would count the node's cores, which it may share with others.
    arguments |= {"workers": [f"--workers={workers}"], "devices": [f"--devices={devices}"]}
    if values.slurm_gpus:
        arguments.setdefault("platform", ["--platform=gpu"])
    cpus = max(workers * values.cores_per_worker, _CPUS_PER_GPU * (values.slurm_gpus or 0))
    options = _options(values)
    check_host(folder)
    return Cluster(
        ["run", *(word for words in arguments.values() for word in words)],
        options,
        values.slurm_nodes,
        values.slurm_cpus or cpus,
        workers,
        values.slurm_time_min,
        values.slurm_pack_min,
        values.slurm_max_jobs,
        values.slurm_max_timeouts,
    )


def _workers_and_devices(values: flags.FlagValues) -> tuple[int, int]:
    nodes, gpus = values.slurm_nodes, values.slurm_gpus
    devices = values.devices or (nodes * (gpus or 1) if nodes > 1 else 1)
    if devices % nodes:
        raise InputError(f"--devices: {devices} do not divide among --slurm_nodes={nodes}")
    if nodes > 1 and (values.workers or 1) > 1:
        raise InputError("--workers: a job on several nodes trains one trial at a time")
    workers = values.workers or (max(1, gpus // devices) if gpus and nodes == 1 else 1)
    if gpus and workers * devices > gpus * nodes:
        raise InputError(
            f"--slurm_gpus: {workers} worker(s) with {devices} device(s) each need more than a "
            f"job's {gpus * nodes}"
        )
    return workers, devices


def _options(values: flags.FlagValues) -> dict[str, Any]:
    for name in (*_PASSED_ON, "options"):
        # A line break would end the batch script's comment, and begin a shell command.
        if not (values[f"slurm_{name}"].value or "").isprintable():
            raise InputError(f"--slurm_{name}: must be one line of printable text")
    options = {name: values[f"slurm_{name}"].value for name in _PASSED_ON}
    options["gpus-per-node"] = values.slurm_gpus
    options["mem"] = values.slurm_mem_gb and f"{values.slurm_mem_gb}G"
    try:
        words = shlex.split(values.slurm_options or "")
    except ValueError as error:
        raise InputError(f"--slurm_options: {error}") from None
    for word in words:
        if not (option := _OPTION.fullmatch(word)):
            raise InputError(f"--slurm_options: write each as --name or --name=value, not '{word}'")
        if option[1] in _OUR_OPTIONS:
            raise InputError(f"--slurm_options: --{option[1]} is decided by `run` and its flags")
        options[option[1]] = option[2] or True
    return {name: value for name, value in options.items() if value}
