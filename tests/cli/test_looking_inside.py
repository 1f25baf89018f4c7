"""`--hparams`, `--log_every` and `--workload_config`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from algoperf_like._core.cli.flags import parse_assignments
from tests.support import curves, rows, write_submission

TRIAL = "s/study_0/spirals_jax/trial_1"
COUNTING_SGD = {
    "top": "def diagnostics(state): return {'steps <b>': state.count}",
    "body": "return optax.scale_by_schedule(lambda step: -hparams.rate)",
}


def test_the_log_holds_the_true_norms_and_changes_no_curve(run, cli, tmp_path):
    write_submission(tmp_path / "s.py", **COUNTING_SGD)
    run("s.py", "--max_global_steps=25", "--log_every=10")
    run("s.py", "--max_global_steps=25", "--experiment_dir=unlogged")
    assert curves(tmp_path / "out") == curves(tmp_path / "unlogged")
    logged = rows(tmp_path / "out" / TRIAL, "measurements.csv")
    assert [row["global_step"] for row in logged] == ["1", "10", "20"]
    for row in logged:
        assert float(row["diagnostics/steps <b>"]) == int(row["global_step"])
        assert float(row["update_norm"]) == pytest.approx(0.03 * float(row["grad_norm"]), rel=1e-3)
    assert cli("report", "--experiment_dir=out").status == 0
    page = (tmp_path / "out/report.html").read_text()
    assert ("Training logs" in page, "steps <b>" in page, "mathdefault" in page) == (
        True,
        False,
        False,
    )


def test_the_last_weights_are_kept_on_request(run, tmp_path):
    write_submission(tmp_path / "s.py")
    run("s.py", "--max_global_steps=2")
    run("s.py", "--max_global_steps=2", "--nokeep_weights", "--experiment_dir=lean")
    assert np.load(tmp_path / "out" / TRIAL / "weights.npz")["params/output/bias"].any()
    assert not list((tmp_path / "lean").rglob("*.npz"))


def test_one_point_runs_in_the_users_process_with_a_debugger_and_a_traceback(spirals, tmp_path):
    body = "rate = hparams.rate + hparams.other\nbreakpoint()\nreturn 1 / 0"
    write_submission(tmp_path / "s.py", body, space=[{"rate": 1, "other": 40}])
    flags = ["--submission=s.py", "--workload=spirals.py", "--hparams=rate=2", "--clock=steps"]
    done = subprocess.run(
        [sys.executable, "-m", "algoperf_like", "run", *flags, "--experiment_dir=out"],
        input="print('the rate is', rate)\ncontinue\n",
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=300,
    )
    assert "the rate is 42" in done.stdout
    assert "in optimizer\n    return 1 / 0" in done.stderr
    assert done.returncode == 1


def test_a_changed_config_is_recorded_and_never_mixed(run, tmp_path):
    reply = run("adamw", "--workload_config=step_budget=3")
    assert "another step_budget than its target was set for" in reply.err
    entry = json.loads((tmp_path / "out/experiment.json").read_text())["workloads"]["spirals"]
    assert (entry["step_budget"], entry["overrides"]) == (3, {"step_budget": 3})
    assert run("adamw").status == 2
    assert "activation" in run("adamw", "--workload_config=activaton=tanh").err


@given(
    st.dictionaries(
        st.from_regex(r"[a-z][a-z_.]{0,8}", fullmatch=True),
        st.one_of(
            st.integers(),
            st.floats(allow_nan=False, allow_infinity=False),
            st.booleans(),
            st.none(),
            st.tuples(st.integers(), st.integers()),
            st.sampled_from(["gelu", "/data/a b", "1e", "a,b"]),
        ),
        min_size=1,
    )
)
def test_assignments_read_back(values):
    text = ",".join(f"{name}={value}" for name, value in values.items())
    assert repr(parse_assignments("flag", [text])) == repr(values)


def test_a_log_that_is_asked_of_finished_trials_comes_with_the_way_to_get_it(run, tmp_path):
    short = "--max_global_steps=12", "--num_tuning_trials=1"
    run("adamw", *short)
    assert "1 trial(s) have finished without that log" in run("adamw", *short, "--log_every=4").err
    assert "without that log" not in run("adamw", *short, "--log_every=4", "--overwrite").err
    assert list(tmp_path.glob("out/adamw/*/*/*/measurements.csv"))
    assert "without that log" not in run("adamw", *short, "--log_every=8").err
    assert "--overwrite" in run("adamw", *short, "--log_every=5").err
