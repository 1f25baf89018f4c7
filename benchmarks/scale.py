"""How the commands' cost grows with the plan: python -m benchmarks.scale [--trials=100000]

Times the real commands on a plan, and on one a tenth as long. The figure is the CPU time of the
command's own process, so the worker's start, which is the same at any size, flatters no ratio.
Finished trials are links to the files of real, short ones.
"""

import argparse
import gc
import io
import json
import os
import shutil
import statistics
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from algoperf_like._core.cli.main import main as command
from algoperf_like._core.records.trial import trial_folder
from algoperf_like._tuning.plan import TrialId

_SUBMISSIONS = ("a", "b", "c", "d")
_WORKLOAD = "flights_dlrm"
_TRIALS_IN_A_STUDY = 25
_READINGS = 3
_SOURCE = """import optax
search_space = {"rate": {"min": 1e-4, "max": 1e-2, "scaling": "log"}}
def optimizer(hparams, workload):
    return optax.sgd(hparams.rate)
"""


def cpu_seconds(expected: str, *arguments: str) -> float:
    text = io.StringIO()
    gc.collect()
    start = time.process_time()
    with redirect_stdout(text), redirect_stderr(text):
        status = command(arguments)
    seconds = time.process_time() - start
    if status or expected not in text.getvalue():
        raise SystemExit(f"expected '{expected}' of {arguments}:\n{text.getvalue()}")
    return seconds


def measure(scratch: Path, studies: int) -> dict[str, float]:
    folder = scratch / f"studies_{studies}"
    total = studies * len(_SUBMISSIONS) * _TRIALS_IN_A_STUDY
    run = (
        *("run", f"--submission={','.join(str(scratch / f'{name}.py') for name in _SUBMISSIONS)}"),
        *(f"--workload={_WORKLOAD}", f"--experiment_dir={folder}", "--clock=steps", "--workers=1"),
        *(f"--num_tuning_trials={_TRIALS_IN_A_STUDY}", "--max_global_steps=2"),
    )
    whole = (*run, f"--num_studies={studies}")
    seconds = {"Planning (`--dry_run`)": cpu_seconds(f"{total} of {total}", *whole, "--dry_run")}
    cpu_seconds("PARTIAL", *run, "--num_studies=1", "--hparam_end_index=1")
    _finish_all_but_one(folder, studies)
    status = ("status", f"--experiment_dir={folder}")
    # The first reading of a large folder may also pay to bring it into the system's cache.
    readings = (cpu_seconds(f"{total - 1} of {total}", *status) for _ in range(_READINGS))
    seconds[f"`status`, least of {_READINGS}"] = min(readings)
    seconds["Resuming, up to the first trial"] = cpu_seconds(f"1 of {total}", *whole, "--dry_run")
    seconds["Resuming, to the leaderboard"] = cpu_seconds("1 trials to run", *whole)
    shutil.rmtree(folder)
    return seconds


def _finish_all_but_one(folder: Path, studies: int) -> None:
    record = json.loads((folder / "experiment.json").read_text())
    for name in _SUBMISSIONS:
        record["submissions"][name]["num_studies"] = studies
        real = trial_folder(folder, TrialId(name, _WORKLOAD, 0, 1))
        files = [path for path in real.iterdir() if path.suffix in (".json", ".csv")]
        for study in range(studies):
            for trial in range(1, _TRIALS_IN_A_STUDY + 1):
                if (copy := trial_folder(folder, TrialId(name, _WORKLOAD, study, trial))) != real:
                    copy.mkdir(parents=True)
                    for path in files:
                        os.link(path, copy / path.name)
    shutil.rmtree(copy)
    (folder / "experiment.json").write_text(json.dumps(record))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100_000, help="a multiple of 1,000")
    trials = parser.parse_args().trials
    studies = trials // (len(_SUBMISSIONS) * _TRIALS_IN_A_STUDY)
    with tempfile.TemporaryDirectory() as scratch:
        for name in _SUBMISSIONS:
            Path(scratch, f"{name}.py").write_text(_SOURCE)
        measure(Path(scratch), 2)  # pays for the imports
        # A short reading is at the mercy of the machine's speed, so there are some on either side.
        before = [measure(Path(scratch), studies // 10) for _ in range(2)]
        large = measure(Path(scratch), studies)
        around = before + [measure(Path(scratch), studies // 10) for _ in range(2)]
    small = {name: statistics.mean(reading[name] for reading in around) for name in large}
    print(f"| CPU time | {trials // 10:,} trials | {trials:,} trials | Ratio (goal: 12) |")
    print("|---|---|---|---|")
    for name, seconds in large.items():
        print(f"| {name} | {small[name]:.2f} s | {seconds:.2f} s | {seconds / small[name]:.1f} |")


if __name__ == "__main__":
    main()
