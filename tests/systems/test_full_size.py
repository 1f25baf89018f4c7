"""`measure` on a workload that streams its training data and reads its splits lazily."""

import json

import pytest

from tests import support
from tests.full_size.journey import config_flags
from tests.full_size.samples import cifar


@pytest.mark.slow
def test_a_full_size_workload_is_measured_with_its_own_loader(cli, tmp_path):
    (tmp_path / "raw").mkdir()
    overrides = cifar.write_raw(tmp_path / "raw") | cifar.SMALL_MODEL
    flags = ["--workload=cifar", "--data_dir=data", *config_flags(overrides)]
    assert cli("data", *flags, "--raw_dir=raw", "--prepare").status == 0
    support.write_submission(tmp_path / "s.py", space=[{"rate": 0.01}])
    short = ["--clock=steps", "--num_studies=1", "--num_tuning_trials=1", "--max_global_steps=2"]
    assert cli("run", *flags, *short, "--submission=s.py", "--experiment_dir=out").status == 0

    quick = ["--batch_size=4", "--spell_s=0.001", "--format=json"]
    reply = cli("measure", "--experiment_dir=out", "--data_dir=data", *quick)
    assert reply.status == 0, reply.err
    card = json.loads(reply.out)["cards"]["cifar"]
    stored = support.rows(tmp_path / "out" / card["trial"])[-1]
    loss = card["precisions"]["float32"]["metrics"]["loss"]
    assert loss == pytest.approx(float(stored["validation/loss"]), rel=1e-4)
    assert card["latency"]["calls"] == int(stored["validation/num_examples"])
    assert not any(found["failure"] for found in card["precisions"].values())
    own = [feed for feed in card["pipeline"]["feeds"] if feed["loader"] == "workload"]
    assert {feed["workers"] for feed in own} >= {1, 2, 4}
