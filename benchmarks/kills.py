"""kill -9 at random moments, then the same command: python -m benchmarks.kills

Checkpoints are taken four times a second, and every other kill waits for one to be in progress.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.command import PROGRAM, call, read_rows, results, scores, write_points
from benchmarks.overhead import POINT

_CLOCK_COLUMNS = ("score", "accumulated_eval_time", "total_duration")


def command(folder: Path, clock: str, trials: int) -> list[str]:
    points = [POINT | {"learning_rate": 3e-3 * (n + 1)} for n in range(trials)]
    return [
        *("run", "--submission=nadamw", "--workload=fashion_resnet", f"--clock={clock}"),
        *(write_points(folder.with_suffix(".json"), points), f"--num_tuning_trials={trials}"),
        *("--num_studies=1", "--workers=1", f"--experiment_dir={folder}"),
    ]


def names(folder: Path) -> set[str]:
    """Unlike glob, os.walk does not mind folders that vanish under it."""
    return {f"{root}/{name}" for root, folders, _ in os.walk(folder) for name in folders}


def saving(folder: Path) -> set[str]:
    return {name for name in names(folder) if name.endswith("orbax-checkpoint-tmp")}


def kill_repeatedly(arguments: list[str], folder: Path, kills: int) -> tuple[int, int]:
    """How many kills hit a running command, and how many of them a save."""
    chance, hits, in_saves = random.Random(0), 0, 0
    for number in range(kills):
        before = names(folder)
        process = subprocess.Popen(
            [*PROGRAM, *arguments, "--checkpoint_every_s=0.25"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

        def wait_for(condition: Callable[[], object], process: subprocess.Popen = process) -> None:
            while process.poll() is None and not condition():
                time.sleep(0.005)

        if number % 5 == 0:
            time.sleep(chance.uniform(0, 8))  # starting, planning or compiling
        else:
            wait_for(lambda before=before: saving(folder) - before)  # training has resumed
            time.sleep(chance.uniform(0, 1))
            if number % 2:
                wait_for(lambda: saving(folder))
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            hits += 1
        process.wait()
        in_saves += bool(saving(folder) - before)
    call(*arguments)
    return hits, in_saves


def curves(folder: Path) -> dict[Path, list[list[str]]]:
    return {
        trial["folder"].relative_to(folder): [
            [
                v
                for k, v in row.items()
                if k == "global_step" or k.startswith(("validation", "test"))
            ]
            for row in read_rows(trial["folder"])
        ]
        for trial in results(folder)
    }


def on_the_step_clock(scratch: Path, kills: int, *flags: str) -> tuple[bool, str]:
    calm, killed = scratch / "calm", scratch / "killed"
    call(*command(calm, "steps", 4), *flags)
    hits, in_saves = kill_repeatedly([*command(killed, "steps", 4), *flags], killed, kills)
    same = curves(calm) == curves(killed) and scores(calm) == scores(killed)
    return (
        same and hits > 0,
        f"Step clock: {hits} kills, {in_saves} during a save. Curves and scores are equal",
    )


def on_the_time_clock(scratch: Path, kills: int) -> tuple[bool, str]:
    folder = scratch / "timed"
    hits, _ = kill_repeatedly(command(folder, "time", 1), folder, kills)
    (trial,) = results(folder)
    rows = read_rows(trial["folder"])
    rising = all(
        float(after[column]) > float(before[column])
        for before, after in itertools.pairwise(rows)
        for column in ("global_step", *_CLOCK_COLUMNS)
    )
    call(*command(scratch / "timed_calm", "time", 1))
    ratio = trial["scored_s"] / results(scratch / "timed_calm")[0]["scored_s"]
    return rising, (
        f"Time clock: {hits} kills, {rows[-1]['preemption_count']} resumptions. The scored time is "
        f"{ratio:.2f}x an undisturbed run's. Every clock rises from row to row"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--clocks", nargs="+", default=["steps", "time"])
    arguments = parser.parse_args()
    checks = {"steps": (on_the_step_clock, arguments.kills), "time": (on_the_time_clock, 4)}
    with tempfile.TemporaryDirectory() as scratch:
        found = [
            check(Path(scratch), kills)
            for check, kills in map(checks.__getitem__, arguments.clocks)
        ]
    for passed, text in found:
        print(f"{text}: {passed}")
    raise SystemExit(not all(passed for passed, _ in found))


if __name__ == "__main__":
    main()
