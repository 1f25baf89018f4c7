"""Other load on the machine: noticing it, training again, and keeping out of its way."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from algoperf_like._core.records.trial import read_result, write_trial
from algoperf_like._core.running import cores, machine
from algoperf_like._core.running.pool import Worker
from algoperf_like._core.running.runner import Jobs
from algoperf_like._core.training import load
from algoperf_like._core.training.task import Disturbed
from tests.support import results

TIMED = "--clock=time", "--num_tuning_trials=1", "--num_studies=2", "--max_global_steps=60"
needs_pinning = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs pinning")


@pytest.fixture
def busy(monkeypatch):
    """Marks so many of the next trials as disturbed, as their worker would."""
    send, receive = Worker.send, Worker.receive

    class Busy:
        trials, stays, trained = 0, False, []

    def sent(worker, job, *arguments):
        worker.task = arguments[0] if job.path.endswith(".train") else None
        if worker.task and worker.task.quiet_within_s and Busy.stays:
            job, arguments = Jobs.hardware, (1,)
        send(worker, job, *arguments)

    def received(worker):
        reply, task = receive(worker), worker.task
        if task and isinstance(reply, dict):
            return Disturbed(never_began=True)
        if task:
            Busy.trained.append(task.trial.id)
            if Busy.trials:
                Busy.trials -= 1
                reply = replace(reply, disturbed=True)
                write_trial(task.folder, task.trial.hparams, [], reply)
                assert read_result(task.folder).disturbed
        return reply

    monkeypatch.setattr(Worker, "send", sent)
    monkeypatch.setattr(Worker, "receive", received)
    return Busy


def count_disturbed(folder):
    return sum(result["disturbed"] for result in results(folder).values())


def test_a_disturbed_trial_is_trained_again(run, busy, tmp_path):
    busy.trials = 1
    assert run("adamw", *TIMED).status == 0
    assert [trial.study for trial in busy.trained] == [0, 1, 0]
    assert count_disturbed(tmp_path / "out") == 0


@pytest.mark.parametrize(("stays", "trained"), [(True, 2), (False, 12)])
def test_retries_are_bounded_and_the_next_command_goes_on(run, cli, busy, tmp_path, stays, trained):
    busy.trials, busy.stays = 99, stays
    assert "busy during 2 trial(s)" in run("adamw", *TIMED).err
    assert (len(busy.trained), count_disturbed(tmp_path / "out")) == (trained, 2)
    assert "0 of 2 trials" in cli("status", "--experiment_dir=out").out
    busy.trials = 0
    assert "2 trials to run" in run("adamw", *TIMED).err
    assert count_disturbed(tmp_path / "out") == 0


def test_the_step_clock_trains_nothing_again(run, busy):
    busy.trials = 99
    run("adamw", *TIMED, "--clock=steps")
    assert "finished already" in run("adamw", *TIMED, "--clock=steps").err
    assert len(busy.trained) == 2


@needs_pinning
@pytest.mark.parametrize("may_idle", [False, True])
def test_a_real_program_on_the_core_is_noticed(may_idle):
    before, core = os.sched_getaffinity(0), min(os.sched_getaffinity(0))
    # Through a shell that ends, so that it is not this process's child, as a loader would be.
    spin = (
        f"import os; os.sched_setaffinity(0, [{core}]); print(os.getpid(), flush=True)\nwhile 1: 0"
    )
    starter = ["sh", "-c", '"$0" -c "$1" &', sys.executable, spin]
    with subprocess.Popen(starter, stdout=subprocess.PIPE) as shell:
        rival = int(shell.stdout.readline())
    try:
        os.sched_setaffinity(0, [core])
        meter = load.Load([core], may_idle=may_idle)
        meter.start()
        assert not load.await_quiet([core], [], patience_s=1.0)
        meter.stop()
    finally:
        os.sched_setaffinity(0, before)
        os.kill(rival, 9)
    assert meter.disturbed and meter.share < 0.8


@needs_pinning
@pytest.mark.parametrize(("ours", "twins", "share"), [(4, 0, 1), (1, 0, 0.7), (4, 10, 0.7)])
def test_waiting_by_itself_is_no_disturbance_and_a_busy_twin_is(monkeypatch, ours, twins, share):
    """In 10 seconds its core worked for 4."""
    now = [0]
    monkeypatch.setattr(load.time, "perf_counter", lambda: 10.0 * now[0])
    monkeypatch.setattr(load, "_busy_s", lambda cores: now[0] * (4 if cores == [0] else twins))
    monkeypatch.setattr(load, "_own_s", lambda: now[0] * ours)
    meter = load.Load([0], [1], may_idle=True)
    meter.start()
    now[0] = 1
    meter.stop()
    assert (meter.share, meter.disturbed) == (pytest.approx(share), share < 1)


V1 = {"cpu.cfs_quota_us": "100000\n", "cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("group", "folder", "files", "quota"),
    [
        ("1:cpu,cpuacct:/docker/abc", "cpu", V1, 1),
        ("1:cpu:/a/b", "cpu/a", V1, 1),
        ("1:cpu:/", "cpu", V1 | {"cpu.cfs_quota_us": "-1\n"}, float("inf")),
        ("0::/a/b", "a/b", {"cpu.max": "250000 100000\n"}, 2.5),
        ("0::/", "", {"cpu.max": "max 100000\n"}, float("inf")),
    ],
)
def test_a_cgroups_quota_is_found(tmp_path, group, folder, files, quota):
    named = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cpu_quota(tmp_path) == quota


def test_a_quota_of_one_core_gives_one_worker(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores_in_order", lambda: ([0, 1, 2, 3], 4))
    monkeypatch.setattr(machine, "cpu_quota", lambda: 1.0)
    assert len(machine.divide_machine(None)) == 1


def test_commands_spread_over_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(cores.tempfile, "tempdir", str(tmp_path))
    taken, commands = [], []
    for _ in range(6):
        taken += cores.claim_cores([0, 1, 2], count=1, physical=3)
        commands.append(cores._claims.pop_all())  # as if another process held it
    for claims in commands:
        claims.close()
    assert taken == [0, 1, 2, 0, 1, 2]
