"""A baseline against a copy of itself, on the time clock: python -m benchmarks.self_comparison

The two take the same steps, so a verdict of faster or slower is the machine's noise.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from algoperf_like._core.catalog import builtin_submissions
from benchmarks.command import call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copy(builtin_submissions()["nadamw"], Path(scratch) / "twin.py")
        for seed in range(arguments.repeats):
            folder = f"--experiment_dir={scratch}/{seed}"
            flags = (
                "--suite=demo",
                "--num_studies=3",
                "--num_tuning_trials=1",
                f"--rng_seed={seed}",
            )
            call("run", f"--submission=nadamw,{copy}", *flags, folder)
            print(json.loads(call("score", folder, "--format=json")[1])["comparisons"], flush=True)


if __name__ == "__main__":
    main()
