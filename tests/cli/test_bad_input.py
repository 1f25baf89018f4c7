"""Bad input exits with 2, names its place and cause, and writes nothing."""

import pytest

from tests.support import snapshot, write_submission


def assert_refused(reply, tmp_path, *fragments):
    assert reply.status == 2
    assert all(fragment in reply.err for fragment in fragments), reply.err
    assert "Traceback" not in reply.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--workload=sotu_ml", "Did you mean 'sotu_lm'?"),
        ("--workload=spirals.py:tnah", "Did you mean 'spirals_tanh'?"),
        ("--workload=absent.py", "absent.py: No such file"),
        ("--suite=deom", "Did you mean 'demo'?"),
        ("--submission=nadam", "Did you mean 'nadamw'?"),
        ("--submission=absent.py", "absent.py: No such file"),
        ("--submission=", "--submission is required"),
        ("--num_study=2", "Did you mean '--num_studies'?"),
        ("--num_studies=0", "--num_studies"),
        ("--clock=wall", "--clock"),
        ("--workers=9999", "--workers"),
        ("--tuning_search_space=absent.json", "absent.json: No such file"),
        ("--experiment_dir=spirals.py", "is a file"),
        ("nesterov", "unexpected argument 'nesterov'"),
    ],
)
def test_bad_flags(run, tmp_path, flag, message):
    assert_refused(run("adamw", flag), tmp_path, message)


def test_a_repeated_list_drops_no_value(cli, tmp_path):
    reply = cli("run", "--submission=adamw", "--submission=nadamw")
    assert_refused(reply, tmp_path, "--submission is given twice")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"body": "return ("}, "syntax error"),
        ({"top": "import absent_package"}, "line 4: ModuleNotFoundError"),
        ({"top": "os._exit(3)"}, "exited with status 3"),
        ({"body": "pass\n"}, "must return an optax transformation"),
        ({"body": "return optax.adam"}, "not function"),
        ({"body": "return optax.adam(hparams.rat)"}, "line 6: hparams.rat is read"),
        (
            {"body": "return optax.stateless(lambda g, p: hparams.rate * hparams.late)"},
            "hparams.late is read",
        ),
        ({"space": {"rate": {"min": 2, "max": 1, "scaling": "log"}}}, "search_space: rate: min"),
        ({"top": "extra_args = ('valeu',)"}, "Did you mean 'value'?"),
        ({"top": "jax.config.update('jax_enable_x64', True)"}, "setting jax_enable_x64"),
        ({"top": "eval_params = lambda state, params: state"}, "eval_params must return"),
        ({"top": "diagnostics = lambda state: {'a': jnp.ones(2)}"}, "a dict of scalars"),
        ({"body": "return optax.polyak_sgd()"}, "in extra_args"),
        (
            {"body": "return optax.GradientTransformation(lambda p: object(), print)"},
            "holds a object",
        ),
        ({"body": "return optax.GradientTransformation(len, lambda g, s, p: g)"}, "a pair"),
        ({"top": "batch_size = 64"}, "batch_size must be a function"),
        ({"top": "batch_size = lambda name: 0"}, "must be at least 1"),
    ],
)
def test_bad_submissions(run, tmp_path, parts, message):
    write_submission(tmp_path / "s.py", **parts)
    assert_refused(run("adamw,s.py"), tmp_path, "s.py", message)


def test_a_file_without_an_optimizer(run, tmp_path):
    (tmp_path / "s.py").write_text("def optimiser(hparams, workload): ...")
    assert_refused(run("s.py"), tmp_path, "s.py: optimizer is missing")


def test_two_submissions_of_one_name(run, tmp_path):
    (tmp_path / "other").mkdir()
    for path in ("s.py", "other/s.py"):
        write_submission(tmp_path / path)
    assert_refused(run("s.py,other/s.py"), tmp_path, "two are named 's'")


def test_ranges_under_self_tuning(run, tmp_path):
    write_submission(tmp_path / "s.py", space={"rate": {"min": 1, "max": 2, "scaling": "log"}})
    reply = run("s.py", "--tuning_ruleset=self", "--num_tuning_trials=1")
    assert_refused(reply, tmp_path, "s.py: search_space: self-tuning allows no ranges")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def loss(", "def lost(", "the function loss is missing"),
        ('"step_budget": 200', '"step_budget": 2.5', "config.step_budget must be a whole number"),
        ('"step_budget": 200', '"step_budget": 400', "step_budget was 200"),
        ("nn.Dense(64,", "nn.Dense(65,", "parameter_count was"),
        ("12 * radius", "11 * radius", "stale: its data differs"),
        ('"activation": "relu"', '"activation": "gelu"', "stale: its first losses"),
        ("np.ones(len(outputs))", "np.ones(())", "one entry per example"),
        ("def loss(", "metrics = lambda *_: {'loss': 0.1}\ndef loss(", "its metric differs"),
        ('"targets": arm}', '"targets": arm[:2000]}', "'train' must have one length"),
        ("np.ones(len(outputs))", "absent", "NameError"),
    ],
)
def test_bad_or_changed_workloads(run, spirals, tmp_path, old, new, message):
    spirals.write_text(spirals.read_text().replace(old, new))
    assert_refused(run("adamw"), tmp_path, "spirals.", message)


@pytest.mark.parametrize("flag", ["--rng_seed=1", "--clock=time", "--num_tuning_trials=3"])
def test_a_folder_with_other_rules_stays_untouched(run, tmp_path, flag):
    run("adamw", "--max_global_steps=2")
    before = snapshot(tmp_path / "out")
    reply = run("nesterov", "--max_global_steps=2", "--overwrite", flag)
    assert (reply.status, snapshot(tmp_path / "out")) == (2, before)
    assert f"experiment.json: {flag[2:].partition('=')[0]} is" in reply.err


def test_someone_elses_files_are_not_overwritten(run, tmp_path):
    (tmp_path / "out/adamw").mkdir(parents=True)
    (tmp_path / "out/adamw/notes.txt").write_text("mine")
    assert run("adamw", "--overwrite").status == 2
    assert [path.name for path in snapshot(tmp_path / "out")] == ["notes.txt"]


def test_an_unread_hyperparameter_and_a_short_list_are_warned_of(run, tmp_path):
    body = "return optax.stateless(lambda g, p: optax.tree.scale(-hparams.rate, g))"
    write_submission(tmp_path / "s.py", body, [{"rate": 0.1, "dropout": 0.1, "label_smoothing": 0}])
    reply = run("s.py", "--max_global_steps=2")
    assert reply.status == 0
    assert reply.err.count("nothing reads") == 1
    assert "'dropout'. Did you mean 'dropout_rate'?" in reply.err
    assert "has 1 setting(s), and the rules allow 2" in reply.err


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("run", "--num_studies=1000000000000"),
        ("run", "--num_tuning_trials=1000000000000"),
        ("shortlist", "--num_tuning_trials=1000000000000"),
        ("set_targets", "--num_tuning_trials=1000000000000"),
        ("set_targets", "--num_reruns=1000000000000"),
    ],
)
def test_a_plan_past_the_limit_is_refused_before_it_is_drawn(
    cli, spirals, tmp_path, command, count
):
    write_submission(tmp_path / "s.py", space={"rate": {"feasible_points": [0.1, 0.01]}})
    flags = ["--submission=s.py", "--workload=spirals.py", "--experiment_dir=out", count]
    reply = cli(command, *flags, *["--overwrite"] * (command == "set_targets"))
    assert reply.status == 2 and "the limit is 1,000,000" in reply.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "search_space = [{'rate': 0.1,\n 'rate': 0.2}]",
            "s.py, line 2: the key 'rate' is given twice",
        ),
        (
            "wide_search_space: dict = {'rate': {'min': 1, 'min': 2}}",
            "the key 'min' is given twice",
        ),
        ("x = " + "-" * 100_000 + "1", "s.py: nested too deeply"),
    ],
    ids=["point", "range", "depth"],
)
def test_what_python_would_pass_over_or_choke_on_is_refused(run, tmp_path, text, cause):
    (tmp_path / "s.py").write_text(text)
    assert_refused(run("s.py"), tmp_path, cause)
