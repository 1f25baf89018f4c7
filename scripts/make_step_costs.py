"""Measures the step costs that ship with the reference: python -m scripts.make_step_costs

It needs idle CPU cores. Run it after a change to the reference, or to the speed of a mini workload.
"""

import os
import tempfile
from pathlib import Path

from algoperf_like._core.cli.main import main as command
from algoperf_like._core.contracts.catalog import REFERENCE
from algoperf_like._core.contracts.suite import load_suite
from algoperf_like._core.records.reference import read_reference
from algoperf_like._core.records.step_costs import (
    StepCosts,
    read_step_costs,
    step_cost_file,
    write_step_costs,
)

_RUN = "run --submission=nadamw --suite=mini --against=reference --price_all --platform=cpu"


def main() -> None:
    rivals = len(read_reference(REFERENCE, "external"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # so that no earlier figure is reused
        folder = Path(scratch) / "run"
        few = "--num_studies=1", "--num_tuning_trials=1", f"--experiment_dir={folder}"
        if status := command([*_RUN.split(), *few]):
            raise SystemExit(status)
        for workload in load_suite("mini").workloads:
            costs = read_step_costs(step_cost_file(folder, workload)).by_submission_hash
            if len(costs) < rivals:
                raise SystemExit(f"error: other load hid some costs on {workload}")
            rounded = {rival: round(cost, 3) for rival, cost in costs.items()}
            write_step_costs(step_cost_file(REFERENCE, workload), StepCosts(rounded))


if __name__ == "__main__":
    main()
