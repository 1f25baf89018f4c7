"""Do several devices and hosts train as one device does?

Runs the first 20 steps of each case on 1, 2 and 4 CPU devices and in two processes on loopback, and
prints the largest relative difference from one device, in the losses and in the validation metrics.

    python -m benchmarks.devices runs/devices
"""

import argparse
import math
import socket
import subprocess
import sys
from pathlib import Path

from algoperf_like._core.contracts.suite import load_suite
from benchmarks.command import read_rows

LAYOUTS = {"1 device": (1, 1), "2 devices": (2, 1), "4 devices": (4, 1), "2 processes": (2, 2)}
SGD = (
    "import optax\n\ndef optimizer(hparams, workload):\n    return optax.sgd(0.02, momentum=0.9)\n"
)
_SPECIAL_OPTIMIZERS = "shampoo,sam,schedule_free_adamw"
_RULES = (
    "--clock=steps",
    "--num_studies=1",
    "--num_tuning_trials=1",
    "--workers=1",
    "--platform=cpu",
    "--max_global_steps=20",
    "--log_every=1",
    "--workload_config=eval_batch_size=37",  # which divides no split, and among no devices
)


def start_hosts(devices: int, hosts: int, *flags: str) -> list[subprocess.Popen[str]]:
    """`run` on so many devices, in one process a host."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = f"--coordinator_address=127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "algoperf_like", "run", f"--devices={devices}", *flags]
    command += [meeting, f"--num_processes={hosts}"] if hosts > 1 else []
    return [
        subprocess.Popen(
            [*command, f"--process_id={host}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for host in range(hosts)
    ]


def train(folder: Path, devices: int, hosts: int, *flags: str) -> None:
    for process in start_hosts(devices, hosts, f"--experiment_dir={folder}", *_RULES, *flags):
        _, errors = process.communicate()
        if process.returncode:
            raise RuntimeError(errors)


def differences(trial: Path, reference: Path) -> tuple[float, float]:
    """The largest relative difference in the losses, and in the validation metrics."""

    def largest(file: str, prefix: str) -> float:
        ours, theirs = (_values(read_rows(folder, file), prefix) for folder in (trial, reference))
        if not all(map(math.isfinite, ours + theirs)):
            return math.inf
        return max(abs(a - b) / (abs(b) or 1) for a, b in zip(ours, theirs, strict=True))

    return largest("measurements.csv", "loss"), largest("eval_measurements.csv", "validation/")


def _values(rows: list[dict[str, str]], prefix: str) -> list[float]:
    return [float(text) for row in rows for name, text in row.items() if name.startswith(prefix)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sgd.py").write_text(SGD)
    cases = [
        (folder / "sgd.py", ",".join(load_suite("mini").workloads)),
        (_SPECIAL_OPTIMIZERS, "fashion_resnet,sotu_lm"),
    ]
    for name, layout in LAYOUTS.items():
        for submissions, workloads in cases:
            train(folder / name, *layout, f"--submission={submissions}", f"--workload={workloads}")
    one, *others = LAYOUTS
    print(f"| Submission | Workload | {' | '.join(others)} |\n|---|---|---|---|---|")
    for reference in sorted((folder / one).glob("*/study_0/*/trial_1")):
        trial = reference.relative_to(folder / one)
        found = (differences(folder / name / trial, reference) for name in others)
        cells = " | ".join(f"{loss:.0e}, {metric:.0e}" for loss, metric in found)
        print(f"| `{trial.parts[0]}` | `{trial.parts[2].removesuffix('_jax')}` | {cells} |")


if __name__ == "__main__":
    main()
