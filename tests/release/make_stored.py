"""Writes what this release stores: python -m tests.release.make_stored tests/release/stored/VERSION

Run it once for each new format version. Earlier folders stay as they are, for good.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import code_block

RUN = (
    "run",
    "--workload=spirals.py",
    "--experiment_dir=experiment",
    "--clock=steps",
    "--num_studies=1",
    "--num_tuning_trials=2",
    "--nostop_beaten",
    "--log_every=50",
    "--workers=1",
)
_PROGRAM = [sys.executable, "-m", "algoperf_like"]
_SUBMISSION = """import optax

search_space = [{"rate": 0.03}, {"rate": 0.0003}]


def optimizer(hparams, workload):
    return optax.adam(optax.cosine_decay_schedule(hparams.rate, workload.step_hint))
"""


def write(folder):
    def call(*arguments):
        return subprocess.check_output([*_PROGRAM, *arguments], cwd=folder)

    (folder / "spirals.py").write_text(code_block("docs/own-workload.md", "python"))
    for name in ("whole.py", "halted.py"):
        (folder / name).write_text(_SUBMISSION)
    search = ("--submission=adamw", "--num_tuning_trials=2", "--num_reruns=3", "--workers=1")
    call("set_targets", "--workload=spirals.py", "--experiment_dir=search", *search)
    shutil.rmtree(folder / "search")
    call(*RUN, "--submission=whole.py")
    call("measure", "--experiment_dir=experiment", "--spell_s=0.05")
    saves = folder / "experiment/halted/study_0/spirals_jax/trial_2/checkpoints"
    flags = ("--submission=halted.py", "--checkpoint_every_s=0.01")
    with subprocess.Popen([*_PROGRAM, *RUN, *flags], cwd=folder) as halted:
        while halted.poll() is None and not any(saves.glob("[3-9][0-9]")):
            time.sleep(0.005)
        halted.terminate()
    (folder / "score.json").write_bytes(
        call("score", "--experiment_dir=experiment", "--format=json")
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.copytree(scratch, sys.argv[1])
