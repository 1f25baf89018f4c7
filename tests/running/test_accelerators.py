"""Dividing accelerators among workers, by the answers of a mock JAX and of the real one."""

import os
import sys
import tomllib
from importlib import metadata

import pytest

from algoperf_like._core.cli.main import main
from algoperf_like._core.errors import InputError
from algoperf_like._core.running import accelerators, machine
from algoperf_like._core.running.accelerators import Accelerators
from tests.support import ROOT

# It opens no file under /dev, and reads a list of GPUs as CUDA does: up to the first -1.
MOCK_JAX = """
import itertools, os, sys
from types import SimpleNamespace as Object

kind, count = os.environ["MOCK_DEVICES"].split()
count = int(count)
config = Object(values={"jax_platforms": "tpu,cpu" if kind == "tpu" else None})
chips = Object(num_available_tpu_chips_and_device_id=lambda: (count * (kind == "tpu"), None))
sys.modules["jax._src"] = Object(hardware_utils=chips)
sys.modules["jax.extend.backend"] = Object(backends=lambda: {"cpu": None, kind: None})
print("a library's banner", end="")

def default_backend():
    assert kind != "tpu", "this would wait for the other hosts of a slice"
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    return {"cuda": "gpu", "rocm": "gpu", "metal": "METAL"}[kind]

def local_devices():
    listed = os.environ.get("HIP_VISIBLE_DEVICES") if kind == "rocm" else None
    listed = listed or os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else range(count)
    seen = itertools.takewhile(lambda name: name != "-1", names)
    return [Object(local_hardware_id=place) for place, _ in enumerate(seen)]
"""
CUDA, HIP, TPU = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS"
FRACTIONS = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs modules for this process and for its children, in a bare environment."""
    for name in ("JAX_PLATFORMS", "CUDA_DEVICE_ORDER", CUDA, HIP, TPU, *FRACTIONS):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])

    def write(**modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text)

    return write


@pytest.fixture
def attach(install, monkeypatch):
    install(jax=MOCK_JAX, libtpu="")

    def set_up(devices, **environment):
        for name, value in {"MOCK_DEVICES": devices, **environment}.items():
            monkeypatch.setenv(name, value)

    return set_up


@pytest.mark.parametrize(
    ("present", "variable", "listed", "devices", "shares"),
    [
        ("cuda 1", CUDA, None, 1, "0"),  # as under WSL2
        ("rocm 2", CUDA, None, 1, "0 1"),
        ("rocm 8", HIP, "2,3", 1, "2 3"),
        ("cuda 8", CUDA, "4,5,6,7", 2, "4,5 6,7"),
        ("cuda 8", CUDA, "4,5,6,7", 3, "4,5,6"),
        ("cuda 8", CUDA, "GPU-ab,2,-1,1", 1, "GPU-ab 2"),
        ("tpu 4", TPU, None, 1, "0 1 2 3"),
        ("tpu 4", TPU, "2,3", 1, "2 3"),
    ],
)
def test_each_worker_gets_its_own_of_the_devices_that_jax_finds(
    attach, present, variable, listed, devices, shares
):
    attach(present, **({variable: listed} if listed else {}))
    slots = machine.divide_machine(None, devices=devices)
    assert [slot.environment[variable] for slot in slots] == shares.split()
    assert {slot.platform for slot in slots} == {"tpu" if variable == TPU else "gpu"}
    with pytest.raises(InputError, match="would time each other"):
        machine.divide_machine(len(slots) + 1, devices=devices)


@pytest.mark.parametrize(
    ("present", "devices", "platform"),
    [("tpu 4", 4, "tpu"), ("metal 1", 1, "METAL"), ("broken 1", 1, None)],
)
def test_what_cannot_be_divided_goes_to_one_worker(attach, present, devices, platform):
    attach(present)
    assert machine.divide_machine(None, devices=devices) == [
        machine.Slot(devices=devices, platform=platform)
    ]


def test_an_installed_libtpu_is_no_tpu(install):
    """The real JAX answers."""
    install(libtpu="def get_library_path(): return '/absent/libtpu.so'")
    found = accelerators.find_accelerators()
    assert found is None or found.platform == "gpu"


def test_a_gpu_worker_takes_its_memory_in_advance_and_counts_as_nvml_does(attach):
    attach("cuda 2")
    assert machine.divide_machine(None)[1].environment == {
        CUDA: "1",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        **dict(zip(FRACTIONS, ("0.8", ""), strict=True)),
    }


@pytest.mark.parametrize("name", FRACTIONS)
def test_jax_reads_the_users_share_of_memory(attach, monkeypatch, name):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    attach("cuda 2", **{name: "most"})
    with pytest.raises(InputError, match=f"{name}: must be a number"):
        machine.divide_machine(None)
    attach("cuda 2", **{name: "0.95"})
    attach("cuda 2", **machine.divide_machine(None)[0].environment)
    assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == 0.95


@pytest.mark.parametrize(
    ("gpus", "shares"),
    [
        (2, [{0, 1, 4, 5}, {2, 3, 6, 7}]),
        (3, [{0, 4}, {1, 5}, {2, 6}]),
        (8, [{thread} for thread in (0, 4, 1, 5, 2, 6, 3, 7)]),
    ],
)
def test_a_worker_gets_whole_cores_if_there_are_enough(attach, monkeypatch, gpus, shares):
    attach(f"cuda {gpus}")
    monkeypatch.setattr(machine, "usable_cores_in_order", lambda: (list(range(8)), 4))
    monkeypatch.setattr(machine, "hyperthreads", lambda cores: {cores[0], cores[0] ^ 4})
    assert [set(slot.cores) for slot in machine.divide_machine(None)] == shares


@pytest.mark.parametrize("command", ["run", "ablate"])
@pytest.mark.parametrize(
    ("clock", "workload", "repeatable"),
    [("steps", "sotu_lm", True), ("time", "sotu_lm", False), ("steps", "criteo1tb", False)],
)
def test_the_step_clock_makes_a_gpus_sums_repeatable_except_at_full_size(
    monkeypatch, capsys, command, clock, workload, repeatable
):
    def tell_flags(slots, *_):
        raise InputError(f"started with {slots[0].environment}")

    monkeypatch.setattr(machine, "find_accelerators", lambda: Accelerators("gpu", ["0"], CUDA))
    monkeypatch.setattr("algoperf_like._core.running.startup.started_runner", tell_flags)
    flags = "--submission=adamw,lion", f"--workload={workload}", "--experiment_dir=never_made"
    assert main([command, *flags, f"--clock={clock}"]) == 2
    told = capsys.readouterr().err
    assert "started with" in told and ("deterministic_ops" in told) == repeatable


def test_a_gpu_that_jax_cannot_see_is_warned_of(run, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr(machine, "find_accelerators", lambda: None)
    monkeypatch.setenv(CUDA, "4")
    told = run("adamw", "--dry_run").err
    assert "cuda13]" in told and "pip install 'jax[cuda12]" in told
    assert "GPU" not in run("adamw", "--dry_run", "--platform=cpu").err
    monkeypatch.setenv(CUDA, "-1,4")
    assert "GPU" not in run("adamw", "--dry_run").err


def test_both_versions_of_cuda_are_offered_by_names_that_jax_knows():
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    theirs = {f"jax[{extra}]" for extra in metadata.metadata("jax").get_all("Provides-Extra")}
    assert len({*ours["cuda"], *ours["cuda13"]} & theirs) == 2
