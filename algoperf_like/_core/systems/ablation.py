"""Training a factorial study: each cell's learning rate is tuned, then rerun on fresh seeds.

The best of several trials is partly lucky, which is why no tuning trial counts in a figure.
"""

import re
from pathlib import Path

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.ablation import Cell
from algoperf_like._core.records.experiment import EXPERIMENT_FILE, read_experiment
from algoperf_like._core.records.results import Target
from algoperf_like._core.running import admission
from algoperf_like._core.running.plan import Arena
from algoperf_like._core.running.runner import Runner
from algoperf_like._core.suite import Suite
from algoperf_like._core.systems.design import Setting
from algoperf_like._core.systems.ladder import Ladder, best_rung, first_point, next_rungs

_MAY_VARY_WITH_DEVICES = {"device_count", "threads", "workers"}


def train_cells(runner: Runner, ladders: list[Ladder], most_rates: int, reruns: int) -> list[Cell]:
    """Empty if a trial crashed, since a rate chosen without it could be the wrong one."""
    while wanted := [
        (ladder, rung)
        for ladder in ladders
        for rung in next_rungs(ladder.tried, ladder.target, most_rates)
    ]:
        if not _train(runner, "tuning", wanted, studies=1):
            return []
        for ladder, rung in wanted:
            ladder.tried[rung] = ladder.run(rung, 0)
    chosen = [(ladder, best_rung(ladder.tried, ladder.target)) for ladder in ladders]
    seeds = range(1, reruns + 1)
    # A seed at a time, so that a slow spell of the machine is not one cell's alone.
    if not all(_train(runner, f"seed {n} of {reruns}", chosen, studies=n + 1) for n in seeds):
        return []
    return [
        Cell(
            ladder.setting.levels,
            [run for _, run in sorted(ladder.tried.items())],
            [ladder.run(rung, study) for study in seeds],
        )
        for ladder, rung in chosen
    ]


def make_ladders(
    runner: Runner, root: Path, settings: list[Setting], suite: Suite, value: float | None
) -> list[Ladder]:
    """Builds every cell's model and optimizer, so that bad input costs no training."""
    sources = list(dict.fromkeys(setting.source for setting in settings))
    spaces = dict(zip(sources, admission.search_spaces(runner.pool, sources), strict=True))
    refs = list(dict.fromkeys(setting.ref for setting in settings))
    try:
        described = admission.describe(runner.pool, refs)
    except InputError as error:
        raise InputError(re.sub("^(?=--workload_config)", "--switch or ", str(error))) from None
    arenas = {arena.ref: _with_target(arena, suite, value) for arena in described}
    first = arenas[refs[0]].entry
    if len({arena.entry.metric for arena in arenas.values()}) > 1:
        raise InputError("--switch: all cells must have one metric")
    value = first.validation_target if value is None else value
    assert value is not None
    target = Target(first.base, first.metric, first.higher_is_better, value)
    ladders = [
        Ladder(root, s, arenas[s.ref], first_point(s.source, spaces[s.source]), target)
        for s in settings
    ]
    checks = (admission.check_pending(runner.pool, ladder.plan(0, 1)) for ladder in ladders)
    for warning in dict.fromkeys(warning for check in checks for warning in check):
        runner.observer.warn(warning)
    return ladders


def _with_target(arena: Arena, suite: Suite, given: float | None) -> Arena:
    """Also where one is given, for a published step budget. A workload may then lack its own."""
    try:
        return admission.with_target(arena, suite)
    except InputError as error:
        if given is None:
            raise InputError(f"{error}, or give --validation_target") from None
        return arena


def _train(runner: Runner, title: str, rungs: list[tuple[Ladder, int]], studies: int) -> bool:
    plans = [ladder.plan(rung, studies) for ladder, rung in rungs]
    if any(plan.num_pending for plan in plans):
        if plans[0].record.rules.clock == "time":
            _check_hardware(rungs[0][0].root, runner)
        runner.run(title, plans)
    return not runner.crashes


def _check_hardware(root: Path, runner: Runner) -> None:
    """Against every cell, since a new one's seconds are compared with all of them."""
    for path in root.glob(f"*/*/{EXPERIMENT_FILE}"):
        stored = read_experiment(path.parent).hardware or {}
        same_count = stored.get("device_count") == runner.hardware["device_count"]
        free = {"precision", "matmul"} | (set() if same_count else _MAY_VARY_WITH_DEVICES)
        for key in sorted(stored.keys() - free):
            if stored[key] != runner.hardware.get(key):
                raise InputError(
                    f"{path.parent} was timed on other hardware ({key} {stored[key]} -> "
                    f"{runner.hardware.get(key)}). Choose another --experiment_dir"
                )
