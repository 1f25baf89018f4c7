"""What a short trial costs beyond its work: python -m benchmarks.short_trials

One worker trains AdamW for 150 steps at 200 settings, spread over the mini workloads. It prints
their wall time over that of their steps and one evaluation each. Each workload's first trial, which
compiles, is left out.
"""

import csv
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from algoperf_like._core.contracts.submission import find_submission
from algoperf_like._core.contracts.suite import load_suite
from algoperf_like._core.contracts.workload import find_workload
from algoperf_like._core.process import Remote
from algoperf_like._core.records.experiment import Rules
from algoperf_like._core.running import preflight
from algoperf_like._core.running.machine import divide_machine
from algoperf_like._core.running.pool import Pool
from algoperf_like._core.training.task import Task
from algoperf_like._tuning.plan import PlannedTrial, TrialId, draw_points

_TRIALS, _STEPS = 200, 150
_JOBS = Remote("algoperf_like._core.running.jobs.Jobs")


def main() -> None:
    source, rules = find_submission("adamw"), Rules(None, "external", "steps", 0, 1)
    refs = [find_workload(name) for name in load_suite("mini").workloads]
    wall_s = work_s = 0.0
    with Pool(divide_machine(1)) as pool, tempfile.TemporaryDirectory() as scratch:
        (hardware,) = pool.map(_JOBS.hardware, [(1,)])
        points = draw_points(preflight.search_spaces(pool, [source], wide=True)[0], _TRIALS, seed=0)
        for place, resolved in enumerate(preflight.describe(pool, refs)):
            entry = replace(resolved.entry, step_budget=_STEPS, eval_every_steps=_STEPS)
            for number, point in enumerate([points[0], *points[place :: len(refs)]]):
                folder = Path(scratch) / f"{place}_{number}"
                trial = PlannedTrial(TrialId("adamw", resolved.ref.name, 0, number), point, number)
                task = Task(trial, folder, rules, resolved.ref, entry, source, "")
                began = time.perf_counter()
                (result,) = pool.map(_JOBS.train, [(task, hardware)])
                if number:
                    wall_s += time.perf_counter() - began
                    work_s += result.scored_s + _last_evaluation_s(folder)
    print(f"{wall_s / work_s:.3f}")


def _last_evaluation_s(folder: Path) -> float:
    with (folder / "eval_measurements.csv").open() as file:
        totals = [0.0, *(float(row["accumulated_eval_time"]) for row in csv.DictReader(file))]
    return totals[-1] - totals[-2]


if __name__ == "__main__":
    main()
