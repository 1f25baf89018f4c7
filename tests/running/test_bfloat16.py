"""A suite's bfloat16 on mocked GPUs."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from algoperf_like._core.running import bfloat16
from algoperf_like._core.running.jobs import Jobs
from algoperf_like._core.running.machine import Slot
from algoperf_like._core.running.pool import InProcessPool
from tests import support


@pytest.mark.parametrize(
    ("capability", "flags", "refused"),
    [
        ("7.5", [], True),
        ("7.5", ["--precision=float32"], False),
        ("7.5", ["--precision=bfloat16"], False),
        ("12.0", [], False),
    ],
)
def test_only_a_gpu_without_it_is_refused_with_the_remedy(
    cli, spirals, tmp_path, monkeypatch, capability, flags, refused
):
    client = SimpleNamespace(platform_version="PJRT C API\ncuda 12090")
    device = SimpleNamespace(client=client, compute_capability=capability)
    hardware, is_emulated, pool = Jobs.hardware, bfloat16.is_emulated, InProcessPool(Slot())

    def on_the_gpu(jobs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("jax.local_devices", lambda: [device])
            return is_emulated(jobs)

    gpu = {"platform": "gpu", "device": "Tesla T4"}
    monkeypatch.setattr(Jobs, "hardware", lambda *arguments: hardware(*arguments) | gpu)
    monkeypatch.setattr(bfloat16, "is_emulated", on_the_gpu)
    monkeypatch.setattr("algoperf_like._core.running.pool.Pool", lambda slots: nullcontext(pool))
    support.write_submission(tmp_path / "mine.py", space=[{"rate": 0.01}])
    plan = "--suite=speedrun", "--workload=spirals.py", "--submission=mine.py", "--dry_run"
    reply = cli("run", *plan, *flags, "--experiment_dir=out")
    assert reply.status == (2 if refused else 0), reply.err
    assert ("Tesla T4 only emulates, slowly. Add --precision=float32" in reply.err) == refused
