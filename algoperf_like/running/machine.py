"""How a machine is divided among workers. Decided without JAX, which would seize the devices."""

import importlib.metadata
import importlib.util
import math
import os
import platform
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from algoperf_like.errors import InputError

_MEMORY_PER_WORKER = 2 * 2**30
_MOST_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Slot:
    """What one worker has to itself. With no cores, it is not pinned."""

    cores: tuple[int, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)


def divide_machine(workers: int | None, cores_per_worker: int = 1) -> list[Slot]:
    if _expects_accelerator():
        return _accelerator_slots(workers)
    cores, physical = _cores()
    if workers is None:
        by_memory = psutil.virtual_memory().total // _MEMORY_PER_WORKER - 1
        by_cores = int(min(physical, _cpu_quota())) // cores_per_worker
        workers = max(1, min(by_cores, by_memory, _MOST_DEFAULT_WORKERS))
    if workers * cores_per_worker > len(cores):
        raise InputError(
            f"--workers: {workers} workers with {cores_per_worker} core(s) each need more than the "
            f"{len(cores)} cores here. Workers that share a core would time each other"
        )
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores_per_worker))
    # XLA sizes its thread pool by this where a process cannot be pinned.
    threads["PJRT_NPROC"] = str(cores_per_worker)
    starts = range(0, workers * cores_per_worker, cores_per_worker)
    return [Slot(tuple(cores[start : start + cores_per_worker]), threads) for start in starts]


def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _expects_accelerator() -> bool:
    if os.environ.get("JAX_PLATFORMS", "").lower() == "cpu":
        return False
    has_plugin = bool(importlib.metadata.entry_points(group="jax_plugins"))
    return (has_plugin and bool(_gpus())) or importlib.util.find_spec("libtpu") is not None


def _gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name not in ("", "-1")]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def _accelerator_slots(workers: int | None) -> list[Slot]:
    slots = [Slot(environment={"CUDA_VISIBLE_DEVICES": gpu}) for gpu in _gpus()] or [Slot()]
    if workers and workers > len(slots):
        raise InputError(f"--workers: {workers} is more than the {len(slots)} accelerator(s) here")
    return slots[:workers]


def _cores() -> tuple[list[int], int]:
    """The usable cores, and how many are physical. Idle ones come first, hyperthreads last."""
    if not hasattr(os, "sched_getaffinity"):
        count = os.cpu_count() or 1
        return list(range(count)), psutil.cpu_count(logical=False) or count
    load = dict(enumerate(psutil.cpu_percent(interval=0.05, percpu=True)))
    usable = sorted(os.sched_getaffinity(0), key=lambda core: load.get(core, 0) > 50)
    first_threads: dict[str, int] = {}
    for core in usable:
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        first_threads.setdefault(siblings.read_text() if siblings.exists() else str(core), core)
    physical = list(first_threads.values())
    return physical + [core for core in usable if core not in physical], len(physical)


def _cpu_quota() -> float:
    """A container may see many cores and be allowed the time of few."""
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return int(quota) / int(period)
    return math.inf
