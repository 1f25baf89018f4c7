"""The later examples of docs/own-workload.md, added to its first."""

import json
import re

import numpy as np

from tests.support import ROOT


def test_an_nnx_model_on_a_file_gets_a_target_on_accuracy(cli, tmp_path):
    page = (ROOT / "docs/own-workload.md").read_text()
    source = "\n\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    source = source.replace('"metric": "loss"', '"metric": "accuracy"')
    source = source.replace('"higher_is_better": False', '"higher_is_better": True')
    (tmp_path / "points.py").write_text(source)
    x = np.random.default_rng(0).normal(size=(1000, 2))
    np.savez(tmp_path / "points.npz", x=x, y=(x > 0).sum(axis=1))
    reply = cli(
        "set_targets",
        f"--workload={tmp_path / 'points.py'}",
        "--submission=adamw",
        "--num_tuning_trials=2",
        "--num_reruns=2",
        f"--experiment_dir={tmp_path / 'targets'}",
    )
    assert reply.status == 0, reply.err
    assert json.loads((tmp_path / "points.target.json").read_text())["metric"] == "accuracy"
