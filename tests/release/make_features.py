"""Writes a folder for each feature that stores results, and what the release scored for it.

python tests/release/make_features.py tests/release/stored/COMMIT.tar.xz

Run it with that release on PYTHONPATH. The archive then stays as it is, for good.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

_QUICK = ("--clock=steps", "--workers=1", "--nokeep_weights")
_LISTS = ("--workload=rings.py", "--num_studies=2", "--num_tuning_trials=2", *_QUICK)
_RUNG = "model.layers=1,model.length=8,batch_size=4,step_budget=24,eval_examples=32"
# Each folder, and the command that made it last.
RUNS = {
    "local_target": ("--submission=listed.py,adamw", *_LISTS),
    "versions": ("--submission=edited.py,listed.py", *_LISTS),
    "unfinished": ("--submission=listed.py,halted.py", "--nostop_beaten", *_LISTS),
    "search": (
        "--submission=ranged.py,listed.py",
        "--workload=rings.py",
        "--num_studies=1",
        *_QUICK,
    ),
    "ladder": (
        "--submission=listed.py,adamw",
        "--suite=ladder",
        "--workload=ladder_lm_w16",
        f"--workload_config={_RUNG}",
        "--num_studies=1",
        *_QUICK,
    ),
}
ABLATE = (
    "ablate",
    "--workload=rings.py",
    "--submission=listed.py",
    "--batch_size=32,64",
    "--validation_target=0.5",
    "--nocell_targets",
    "--num_tuning_trials=3",
    "--num_reruns=2",
    "--clock=steps",
    "--workers=1",
    "--experiment_dir=ablation",
    "--format=json",
)
PACK = "pack.tar.xz"
HALTED = "unfinished/halted/study_1/rings_jax/trial_2"
_PROGRAM = [sys.executable, "-m", "algoperf_like"]
_LIST = '[{"learning_rate": 0.05}, {"learning_rate": 0.0003}]'
_RANGE = '{"learning_rate": {"min": 0.003, "max": 0.3, "scaling": "log"}}'
_SUBMISSION = """import optax

search_space = {}


def optimizer(hparams, workload):
    rate = optax.cosine_decay_schedule(hparams.learning_rate, workload.step_hint)
    return optax.adam(rate, b1={})
"""
_WORKLOAD = """import flax.linen as nn
import numpy as np
import optax
from ml_collections import ConfigDict


def config():
    return ConfigDict(
        {
            "metric": "loss",
            "higher_is_better": False,
            "loss_type": "softmax_cross_entropy",
            "step_budget": 60,
            "batch_size": 32,
            "eval_batch_size": 200,
        }
    )


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2, name="output")(nn.relu(nn.Dense(8)(x)))


def model(config, rngs):
    return Classifier()


def load_data(config):
    random = np.random.RandomState(0)

    def split(size):
        points = random.normal(size=(size, 2)).astype(np.float32)
        return {"inputs": points, "targets": (np.square(points).sum(1) > 1.4).astype(np.int32)}

    return {"train": split(1000), "validation": split(200)}


def loss(config, outputs, batch, label_smoothing):
    targets = optax.smooth_labels(nn.one_hot(batch["targets"], 2), label_smoothing)
    return optax.softmax_cross_entropy(outputs, targets), np.ones(len(outputs))
"""


def run_of(name):
    return "run", f"--experiment_dir={name}", *RUNS[name]


def write(folder):
    def call(*arguments):
        return subprocess.check_output([*_PROGRAM, *arguments], cwd=folder)

    (folder / "rings.py").write_text(_WORKLOAD)
    (folder / "ranged.py").write_text(_SUBMISSION.format(_RANGE, 0.8))
    for name in ("listed.py", "halted.py", "edited.py"):
        (folder / name).write_text(_SUBMISSION.format(_LIST, 0.9))
    call(*run_of("local_target"))
    call("pack", "--experiment_dir=local_target", f"--output={PACK}")
    call(*run_of("versions"))
    (folder / "edited.py").write_text(_SUBMISSION.format(_LIST, 0.5))
    call(*run_of("versions"))
    call(*run_of("search"))
    call(*run_of("ladder"))
    (folder / "ablation.out.json").write_bytes(call(*ABLATE))

    command = [*_PROGRAM, *run_of("unfinished"), "--checkpoint_every_s=0.001"]
    with subprocess.Popen(command, cwd=folder) as halted:
        while halted.poll() is None and not any(folder.glob(f"{HALTED}/checkpoints/[1-4][0-9]")):
            time.sleep(0.002)
        halted.terminate()
    for name in (*RUNS, PACK):
        scores = call("score", f"--experiment_dir={name}", "--format=json")
        (folder / f"{name}.score.json").write_bytes(scores)
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)


def _unowned(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        write(Path(scratch))
        with tarfile.open(sys.argv[1], "x:xz") as archive:
            archive.add(scratch, ".", filter=_unowned)
