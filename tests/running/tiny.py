"""A regression and an optimizer that read files beside them, and train in milliseconds."""

import json
from pathlib import Path

import numpy as np

TASK = """
import json
from pathlib import Path

import flax.linen as nn
import numpy as np
from ml_collections import ConfigDict

HERE = Path(__file__).parent
GAIN = json.loads((HERE / "gain.json").read_text())


def config():
    sizes = dict(step_budget=20, batch_size=16, eval_batch_size=32)
    goal = dict(metric="loss", higher_is_better=False, loss_type="mean_squared_error")
    return ConfigDict(goal | sizes)


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        # Its rows meet in a batch.
        return GAIN * nn.Dense(1, kernel_init=nn.initializers.zeros)(x - x.mean(0))[:, 0]


def model(config, rngs):
    return Net()


def load_data(config):
    with np.load(HERE / "points.npz") as file:
        split = {"inputs": file["x"], "targets": file["y"]}
    return {"train": split, "validation": split}


def loss(config, outputs, batch, label_smoothing):
    return (outputs - batch["targets"]) ** 2, np.ones(len(outputs))
"""
RULE = """
import json
from pathlib import Path

import optax

SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())
search_space = {"rate": {"feasible_points": [0.003, 0.01, 0.03]}}


def optimizer(hparams, workload):
    return optax.sgd(hparams.rate, momentum=SETTINGS["momentum"])
"""


def write_task(noise=0.1, gain=3.0):
    draws = np.random.RandomState(0)
    x = draws.randn(32, 3).astype(np.float32)
    np.savez("points.npz", x=x, y=(x.sum(1) + noise * draws.randn(32)).astype(np.float32))
    Path("gain.json").write_text(json.dumps(gain))


def write_settings(momentum=0.5):
    Path("settings.json").write_text(json.dumps({"momentum": momentum}))


def forget_workloads(jobs):
    """Leaves the tests' one worker as that of a new command would be."""
    jobs._programs.clear()
