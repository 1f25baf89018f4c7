"""Several devices and hosts, against one device."""

import os
import signal
import time
from contextlib import nullcontext

import pytest

from algoperf_like._core.errors import InputError
from algoperf_like._core.process import Remote
from algoperf_like._core.running import machine
from algoperf_like._core.running.jobs import Jobs
from algoperf_like._core.running.pool import Pool
from benchmarks.devices import differences, start_hosts
from tests.support import QUICK_RUN, ROOT, results, rows, write_submission

TRIAL = "study_0/spirals_jax/trial_1"
FIRST_STEPS = ("--num_tuning_trials=1", "--max_global_steps=20", "--log_every=1")
SMOOTH = "--workload_config=activation=tanh,eval_batch_size=37"  # rounding can flip a ReLU
STREAM = """
class Rows:
    def __init__(self, train, seed, size, rows):
        self.train, self.seed, self.size, self.rows, self.step = train, seed, size, rows, 0

    def __next__(self):
        self.step += 1
        chosen = np.random.default_rng([self.seed, self.step]).integers(20_000, size=self.size)
        return {name: array[chosen[self.rows]] for name, array in self.train.items()}

    def get_state(self):
        return self.step

    def set_state(self, step):
        self.step = step


def train_iterator(config, seed, batch_size, rows):
    return Rows(load_data(config)["train"], seed, batch_size, rows)
"""
# Loaded by every process. As on a TPU slice, the back end ignores the number that it was given.
SWAPPING = """
from jaxlib import xla_client

def swapped(make=xla_client.make_cpu_client, *, node_id, num_nodes, **options):
    return make(node_id=num_nodes - 1 - node_id, num_nodes=num_nodes, **options)

xla_client.make_cpu_client = swapped
"""


@pytest.fixture(scope="module")
def pool_of_four():
    with Pool([machine.Slot(environment={"JAX_NUM_CPU_DEVICES": "4"}, devices=4)]) as pool:
        yield pool


@pytest.fixture
def run_on_four(run, pool_of_four):
    def call(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                "algoperf_like._core.running.pool.Pool", lambda _: nullcontext(pool_of_four)
            )
            return run(*arguments, "--experiment_dir=four")

    return call


def assert_agree(tmp_path, folder, submission):
    trials = (tmp_path / name / submission / TRIAL for name in (folder, "out"))
    # Shampoo's inverse roots magnify rounding, to about 5e-5 here.
    assert max(differences(*trials)) < (1e-3 if submission == "shampoo" else 1e-4)


@pytest.mark.slow
def test_four_devices_train_as_one(run, run_on_four, tmp_path):
    names = "shampoo,sam,schedule_free_adamw"
    assert run(names, *FIRST_STEPS, SMOOTH).status == 0
    sharding = ",sharded=Dense_1/kernel,shard_optimizer_state=true"
    assert run_on_four(names, *FIRST_STEPS, SMOOTH + sharding).status == 0
    for name in names.split(","):
        assert_agree(tmp_path, "four", name)
    assert {r["hardware"]["device_count"] for r in results(tmp_path / "four").values()} == {4}


@pytest.mark.slow
def test_many_stacked_decompositions_do_not_hang(spirals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = """
    def update(gradients, state, params):
        return gradients, [jnp.linalg.eigh(stack @ stack.mT)[1] for stack in state]
    stacks = [jnp.cos(jnp.arange(6 * 128 * 128.0) ** 2).reshape(6, 128, 128)] * 8
    return optax.GradientTransformation(lambda _: stacks, update)
    """
    write_submission(tmp_path / "s.py", body, space=[{}])
    flags = (*QUICK_RUN, "--submission=s.py", "--max_global_steps=4", "--workers=1")
    assert finish(start_hosts(2, 1, *flags))[0][1] == 0


def shards(jobs, ref):
    programs = jobs.programs(ref)
    params, _ = programs.init(0)
    layers = programs.param_shapes
    moments = programs.optimizer_buffers([layers["BatchNorm_1"]["bias"], layers["Dense_1"]])
    held = [buffer.addressable_shards[0].data.shape for buffer in params[1:]]
    return held, [leaf.sharding.shard_shape(leaf.shape) for leaf in moments]


def test_a_device_holds_only_its_part_of_a_sharded_parameter(pool_of_four, spirals):
    from dataclasses import replace

    from algoperf_like._core.contracts.workload import find_workload

    ref = replace(find_workload(str(spirals)), overrides=(("sharded", "Dense_1/kernel"),))
    (reply,) = pool_of_four.map(Remote(f"{__name__}.shards"), [(ref,)])
    assert reply == ([(64, 16)], [(64,), (64, 16)])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--batch_size=30", "batch of 30 examples on spirals does not divide among --devices=4"),
        ("--accumulation_steps=3", "and into --accumulation_steps=3"),
        ("--workload_config=sharded=tabel", "'tabel' matches no parameter"),
    ],
)
def test_what_cannot_be_divided_is_refused(run_on_four, tmp_path, flag, message):
    reply = run_on_four("adamw", flag)
    assert (reply.status, message in reply.err) == (2, True)
    assert not (tmp_path / "four").exists()


def test_a_demanded_platform_never_falls_back():
    refusal = pytest.raises(InputError, match="gpu is demanded, and JAX offers cpu")
    with Pool(machine.divide_machine(1, platform="gpu")) as pool, refusal:
        pool.map(Jobs.hardware, [(1,)])


def finish(hosts):
    try:
        return [(host.communicate(timeout=300)[1], host.returncode) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


@pytest.mark.slow
def test_two_hosts_stop_together_and_resume_on_other_devices(run, run_on_four, spirals, tmp_path):
    spirals.write_text(spirals.read_text() + STREAM)
    write_submission(tmp_path / "s.py", "return optax.sgd(0.02, momentum=0.9)", space=[{}])
    flags = ("--num_tuning_trials=1", "--log_every=1", SMOOTH + ",sharded=Dense_1/kernel")
    quick = (flag for flag in QUICK_RUN if not flag.startswith("--experiment_dir"))
    on_hosts = [*quick, *flags, "--submission=s.py", "--experiment_dir=four"]
    hosts = start_hosts(2, 2, *on_hosts, "--checkpoint_every_s=0")
    while hosts[0].poll() is None and not list(tmp_path.glob(f"four/s/{TRIAL}/checkpoints/[3-9]")):
        time.sleep(0.02)
    hosts[1].send_signal(signal.SIGTERM)
    for errors, status in finish(hosts):
        assert (status in (130, 143), "Traceback" in errors) == (True, False), errors
    assert not results(tmp_path / "four")

    assert run_on_four("s.py", *flags).status == run("s.py", *flags).status == 0
    assert_agree(tmp_path, "four", "s")
    assert (tmp_path / "four/s" / TRIAL / "eval_measurements.csv").read_text().count("\n") > 20


@pytest.mark.slow
def test_hosts_that_jax_numbers_the_other_way_train_save_and_resume_as_one(
    run, spirals, tmp_path, monkeypatch
):
    stopping = """
import os, signal, jax

class Rows(Rows):
    resumed = False

    def __next__(self):
        in_a_trial = self.seed != 0  # with which the start of a stream is hashed
        if self.step == 10 and in_a_trial and jax.process_index() and not self.resumed:
            os.kill(os.getpid(), signal.SIGTERM)
        return super().__next__()

    def set_state(self, step):
        self.step, self.resumed = step, True
"""
    spirals.write_text(spirals.read_text() + STREAM + stopping)
    top = """
    from jax._src.distributed import global_state
    assert jax.process_index() == jax.process_count() - 1 - global_state.process_id
    """
    write_submission(tmp_path / "s.py", "return optax.sgd(0.02, momentum=0.9)", [{}], top)
    flags = (*FIRST_STEPS, SMOOTH)
    assert run("s.py", *flags).status == 0

    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SWAPPING)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (tmp_path / "site", ROOT))))
    on_hosts = (*flags, "--submission=s.py", "--workload=spirals.py", "--experiment_dir=two")
    on_hosts += ("--clock=steps", "--num_studies=1")
    for errors, status in finish(start_hosts(2, 2, *on_hosts)):
        assert status in (130, 143), errors
    for errors, status in finish(start_hosts(2, 2, *on_hosts)):
        assert status == 0, errors
    assert rows(tmp_path / "two/s" / TRIAL)[-1]["preemption_count"] == "1"
    assert not (tmp_path / "two/s" / TRIAL / "checkpoints").exists()
    assert_agree(tmp_path, "two", "s")


@pytest.mark.slow
def test_hosts_whose_clocks_differ_take_the_same_decisions(spirals, tmp_path, monkeypatch):
    """The second host's clock races, so on its own it would find a checkpoint due."""
    monkeypatch.chdir(tmp_path)
    racing = """
    import time
    from algoperf_like._core.training.clock import Clock
    if jax.process_index():
        Clock.__init__.__defaults__ = (False, lambda: 1000 * time.perf_counter(), False)
    """
    write_submission(tmp_path / "s.py", top=racing)
    write_submission(tmp_path / "broken.py", "raise ValueError('on every host')")
    flags = (*QUICK_RUN, *FIRST_STEPS[:2], "--clock=time", "--submission=broken.py,s.py")
    flags += ("--checkpoint_every_s=20",)
    assert [status for _, status in finish(start_hosts(2, 2, *flags))] == [1, 0]
    outcomes = results(tmp_path / "out")
    assert outcomes[f"broken/{TRIAL}"]["outcome"] == "crashed"
    assert (outcomes[f"s/{TRIAL}"]["global_step"], len(outcomes)) == (20, 2)


@pytest.mark.slow
def test_a_host_that_never_joins_is_named(spirals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = start_hosts(2, 2, *QUICK_RUN, "--submission=adamw", "--join_timeout_s=2")
    second.kill()
    (errors, status), _ = finish([first, second])
    assert (status, "not all 2 hosts joined" in errors, "Traceback" in errors) == (2, True, False)
