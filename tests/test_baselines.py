"""The baselines against NumPy statements of AlgoPerf's update rules and schedules."""

import numpy as np
import pytest

from algoperf_like.submission import Hyperparameters, Submission, WorkloadView, find_submission

POINT = {
    "learning_rate": 0.1,
    "one_minus_beta1": 0.1,
    "one_minus_beta2": 0.01,
    "weight_decay": 0.2,
    "warmup_factor": 0.1,
    "end_factor": 0.01,
}
HINT = 22  # so 2 steps of warm-up, and 18 of linear decay


def transformation(name, point):
    view = WorkloadView(HINT, HINT, 1, "mean_squared_error", None, None)
    return Submission(find_submission(name)).transformation(Hyperparameters(point), view)


def expected(name, gradients):
    x, m, v = np.ones(3), 0.0, 0.0
    for step, g in enumerate(gradients):
        if "adam" in name:
            rate = 0.1 * (
                step / 2 if step < 2 else (1 + np.cos(np.pi * min(step - 2, 20) / 20)) / 2
            )
            m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
            top = 0.9 * m + 0.1 * g if name == "nadamw" else m
            bottom = np.sqrt(v / (1 - 0.99 ** (step + 1))) + 1e-8
            x = x - rate * (top / (1 - 0.9 ** (step + 1)) / bottom + 0.2 * x)
        else:
            rate = np.interp(step, [0, 2, 20], [0, 0.1, 0.001])
            m = 0.9 * m + g + 0.2 * x
            x = x - rate * (0.9 * m + g + 0.2 * x if name == "nesterov" else m)
    return x


@pytest.mark.parametrize("name", ["adamw", "nadamw", "nesterov", "heavy_ball"])
def test_a_baseline_follows_its_equations_past_the_step_hint(name):
    gradients = np.random.RandomState(0).randn(26, 3).astype(np.float32)
    optimizer, x = transformation(name, POINT), np.ones(3, np.float32)
    state = optimizer.init(x)
    for gradient in gradients:
        update, state = optimizer.update(gradient, state, x)
        x = x + update
    np.testing.assert_allclose(x, expected(name, gradients), rtol=1e-4, atol=1e-5)


def test_nadamws_first_step_is_the_published_one():
    optimizer = transformation("nadamw", POINT | {"warmup_factor": 0, "weight_decay": 0})
    x = np.zeros(1, np.float32)
    update, _ = optimizer.update(np.ones(1, np.float32), optimizer.init(x), x)
    np.testing.assert_allclose(update, -1.9 * 0.1, rtol=1e-5)
