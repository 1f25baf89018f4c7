"""Measures a trained model of each workload: latency, throughput, precisions, size, energy and
input. Prints a card for each, and stores it for `report`. It runs the submissions' stored code.

example:
  algoperf-like measure --experiment_dir=runs/demo --price_per_hour=0.5
"""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from algoperf_like._core.api.messages import say, warn
from algoperf_like._core.cli import training
from algoperf_like._core.cli.assignments import parse_assignments
from algoperf_like._core.cli.console import path_flag
from algoperf_like._core.cli.price_flags import define_price_flags, prices_from_flags
from algoperf_like._core.cli.systems_flags import counts_flag
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.cards import Card, read_cards, write_cards
from algoperf_like._core.records.experiment import read_experiment
from algoperf_like._core.records.files import user_path, write_atomically
from algoperf_like._core.records.trial import TRACEBACK_FILE
from algoperf_like._core.source import read_source
from algoperf_like._core.suite import load_suite

if TYPE_CHECKING:
    from algoperf_like._core.systems.subjects import Options, Subject

_JOB = "algoperf_like._core.systems.card:measure"


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("experiment_dir", None, "A folder made by `run`.", values)
    flags.DEFINE_list(
        "workload",
        [],
        "Only these: names, or a workload's file if it has moved. Default: all.",
        values,
    )
    flags.DEFINE_string(
        "submission", None, "Whose model to measure. Default: each workload's fastest.", values
    )
    flags.DEFINE_string("data_dir", None, "Passed to workloads as config.data_dir.", values)
    flags.DEFINE_multi_string(
        "workload_config", [], "Keys that leave the model alone, as loader_workers=8.", values
    )
    flags.DEFINE_list(
        "batch_size",
        [],
        "The batch sizes of inference. Default: five, from 1 to the workload's eval_batch_size.",
        values,
    )
    flags.DEFINE_float(
        "latency_bound_ms",
        10.0,
        "Finds the best throughput whose 99th-percentile call takes no longer.",
        flag_values=values,
    )
    training.define_count(
        values, "latency_examples", "The most validation examples for the latency.", 50_000
    )
    flags.DEFINE_list(
        "loader",
        [],
        "Files of yours to compare, with batches(config, examples, batch_size, workers).",
        values,
    )
    flags.DEFINE_float(
        "spell_s",
        0.1,
        "The least seconds for which each setting is timed. More gives steadier figures.",
        flag_values=values,
    )
    training.define_count(values, "cores_per_worker", "CPU cores to use. Default: the trial's.")
    define_price_flags(values)
    flags.DEFINE_enum("format", "table", ["table", "markdown", "json"], "How to print.", values)


def main(values: flags.FlagValues) -> int:
    from algoperf_like._core.report.card_output import FORMATS
    from algoperf_like._core.running.runner import sole_use_of

    folder = path_flag(values, "experiment_dir")
    prices, options = prices_from_flags(values), _options(values)
    subjects = _subjects(values, folder)
    measured: dict[str, Card] = {}
    with sole_use_of(folder):  # a run beside this would spoil the times of both
        stored = read_cards(folder)
        for name, card in _measure_each(subjects, options, values.cores_per_worker):
            measured[name] = card
            write_cards(folder, stored | measured)
    print(FORMATS[values.format](measured, prices))
    return 0 if len(measured) == len(subjects) else 1


def _measure_each(
    subjects: list["Subject"], options: "Options", cores: int | None
) -> Iterator[tuple[str, Card]]:
    """One at a time, in a worker like the trial's."""
    from algoperf_like._core.api.workers import started_runner
    from algoperf_like._core.running.machine import divide_machine

    def share(subject: "Subject") -> dict[str, Any]:
        hardware = subject.result.hardware or {}
        on_cpu = hardware.get("platform") == "cpu"
        return {
            "devices": hardware.get("device_count", 1) // hardware.get("hosts", 1),
            "cores_per_worker": cores or (hardware.get("threads", 1) if on_cpu else 1),
        }

    for settings, alike in itertools.groupby(subjects, share):
        with started_runner(divide_machine(1, **settings), load_suite(None), []) as runner:
            for subject in alike:
                name = subject.ref.name
                say(f"measuring {name}")
                (reply,) = runner.pool.map("call", [(_JOB, subject, options)])
                if not isinstance(reply, tuple):
                    details = subject.experiment / f"{name}.{TRACEBACK_FILE}"
                    write_atomically(details, reply.traceback or reply.cause)
                    say(f"error: {name} cannot be measured: {reply.cause} ({details})")
                    continue
                card, warnings = reply
                for warning in warnings:
                    warn(warning)
                yield name, card


def _options(values: flags.FlagValues) -> "Options":
    from algoperf_like._core.systems.subjects import Options

    for name in ("latency_bound_ms", "spell_s"):
        if not 0 < getattr(values, name) < math.inf:
            raise InputError(f"--{name} must be above 0, not {values[name].value}")
    loaders = [read_source(user_path(name)) for name in values.loader]
    if len({source.path.name for source in loaders}) < len(loaders):
        raise InputError("--loader: two files have one name. Rename one of them")
    return Options(
        tuple(sorted(counts_flag(values, "batch_size"))),
        values.latency_bound_ms,
        values.latency_examples,
        tuple(loaders),
        values.spell_s,
    )


def _subjects(values: flags.FlagValues, folder: Path) -> list["Subject"]:
    from algoperf_like._core.records.experiment_results import read_experiment_results
    from algoperf_like._core.systems.subjects import find_subject, stored_workload

    experiment, results = read_experiment(folder), read_experiment_results(folder)
    data_dir = str(path_flag(values, "data_dir").absolute()) if values.data_dir else None
    overrides = parse_assignments("workload_config", values.workload_config)
    subjects = []
    for name in dict.fromkeys(values.workload or experiment.workloads):
        ref = stored_workload(experiment, name, data_dir, overrides)
        if subject := find_subject(folder, experiment, results, ref, values.submission):
            subjects.append(subject)
        else:
            warn(f"{ref.name} is left out: no trial of it has kept its weights")
    if not subjects:
        raise InputError(
            f"{folder} holds no trained model to measure. Finish its run, or repeat it with "
            "--keep_weights in another --experiment_dir"
        )
    return subjects
