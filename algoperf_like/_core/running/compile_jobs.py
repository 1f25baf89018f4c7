"""What `check --compile_for` has a worker do."""

import functools
import math
from dataclasses import asdict, replace
from typing import Any

from algoperf_like._core.contracts.source import Source
from algoperf_like._core.contracts.user_errors import as_user_errors
from algoperf_like._core.contracts.workload import WorkloadRef
from algoperf_like._core.records.experiment import Rules
from algoperf_like._core.running.check_jobs import Figures, noting_problem
from algoperf_like._core.running.jobs import Jobs
from algoperf_like._core.running.machine import gpu_memory_fraction
from algoperf_like._core.training.compile_only import CompileOnly, TrialPrograms
from algoperf_like._core.training.fitting import Layout, Memory, find_fit
from algoperf_like._core.training.gpus import GPUS
from algoperf_like._tuning.search_space import Point

_compile_only = functools.lru_cache(3)(CompileOnly)  # for the next submission or layout


def try_compiling(
    jobs: Jobs,
    ref: WorkloadRef,
    source: Source,
    points: list[Point],
    rules: Rules,
    chip: str,
    count: int,
    search: bool = True,
) -> Figures:
    """Bytes on each device, and with `search`, the flags that would make them fit."""

    @functools.cache
    def trial(layout: Layout) -> TrialPrograms:
        overrides = dict(ref.overrides) | replace(layout, shard_state=False).overrides
        own = replace(ref, overrides=tuple(sorted(overrides.items())))
        parts = layout.accumulation_steps
        with as_user_errors(ref):
            workload = _compile_only(own, replace(rules, accumulation_steps=parts), chip, count)
        rate = workload.programs.workload.config.get("dropout_rate")
        point = max(points, key=lambda point: bool(point.get("dropout_rate", rate)))  # has masks
        return TrialPrograms(workload, jobs.submission(source), point, layout.shard_state)

    def measure(layout: Layout) -> Memory:
        return trial(layout).memory()

    found: Figures = {}
    given = Layout(rules.accumulation_steps)
    with noting_problem(found, ref, source):
        if chip not in GPUS:
            return {"bytes": trial(given).resident()}
        limit = int(GPUS[chip].memory_bytes * gpu_memory_fraction())
        found = _figures(measure(given), limit) | {"limit_bytes": limit}
        if search and not found["fits"]:
            rows = math.gcd(trial(given).batch_size, trial(given).rows) // count
            layout, memory = find_fit(measure, given, limit, count, rows)
            found["best"] = _figures(memory, limit) | {"flags": layout.flags}
    return found


def _figures(memory: Memory, limit: int) -> dict[str, Any]:
    totals = {"training": memory.training, "evaluation": memory.evaluation, "peak": memory.peak}
    return {"bytes": asdict(memory) | totals, "fits": memory.peak <= limit}
