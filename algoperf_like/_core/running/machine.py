"""How a machine is divided among workers. Decided without JAX, which would seize the devices."""

import importlib.metadata
import importlib.util
import os
import platform
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import psutil

from algoperf_like._core.errors import InputError, install_command
from algoperf_like._core.running.cores import (
    claim_cores,
    cpu_quota,
    hyperthreads,
    usable_cores_in_order,
)

_MEMORY_PER_WORKER = 2 * 2**30
_MOST_DEFAULT_WORKERS = 8
# As AlgoPerf's largest workloads take, where JAX would allow 0.75. NCCL and CUDA need the rest.
_GPU_MEMORY_FRACTION = 0.8
_FRACTION_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")


class DistributedConfig(NamedTuple):
    """Where the hosts of one trial find each other."""

    address: str
    hosts: int
    host: int
    timeout_s: float
    folder: Path  # that they share


@dataclass(frozen=True)
class Slot:
    """What one worker has to itself. With no cores, it is not pinned."""

    cores: tuple[int, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    devices: int = 1  # of a trial, on all its hosts together
    platform: str | None = None  # that JAX must run on
    distributed: DistributedConfig | None = None
    twins: tuple[int, ...] = ()  # its cores' other hyperthreads, where no worker runs


def divide_machine(
    workers: int | None,
    cores_per_worker: int = 1,
    devices: int = 1,
    platform: str | None = None,
    distributed: DistributedConfig | None = None,
) -> list[Slot]:
    own_devices = devices // distributed.hosts if distributed else devices
    workers = 1 if distributed else workers
    if platform != "cpu" and (gpus := _usable_gpus()):
        slots = _with_cores(_gpu_slots(gpus, workers, own_devices))
    elif platform != "cpu" and _has_tpu_library():
        slots = _with_cores(_tpu_slots(workers, devices))
    else:
        slots = _cpu_slots(workers, cores_per_worker, own_devices, platform)
    return [
        replace(slot, devices=devices, platform=platform, distributed=distributed) for slot in slots
    ]


def gpu_memory_fraction() -> float:
    """The share of a GPU's memory that a worker may use: ours, unless the user has told JAX."""
    for name in _FRACTION_VARIABLES:
        if given := os.environ.get(name):
            with suppress(ValueError):
                if float(given) > 0:
                    return float(given)
            raise InputError(f"{name}: must be a number above 0, such as 0.9, not '{given}'")
    return _GPU_MEMORY_FRACTION


def accelerator_advice(platform: str) -> str:
    """What to try when JAX does not find it."""
    if platform == "gpu":
        return f"Check the driver with nvidia-smi, and run: {install_command('cuda')}"
    return f"On a TPU host, run: {install_command('tpu')}" if platform == "tpu" else ""


def unused_gpu_warning(found: str, demanded: str | None) -> str | None:
    if found == "cpu" and not demanded and not _cpu_chosen() and _gpus():
        advice = accelerator_advice("gpu")
        return f"this machine has a GPU that JAX cannot see, so the CPU trains. {advice}"
    return None


def _cpu_slots(
    workers: int | None, cores_per_worker: int, devices: int, platform: str | None
) -> list[Slot]:
    cores, physical = usable_cores_in_order()
    if workers is None:
        by_memory = psutil.virtual_memory().total // _MEMORY_PER_WORKER - 1
        by_cores = int(min(physical, cpu_quota())) // cores_per_worker
        workers = max(1, min(by_cores, by_memory, _MOST_DEFAULT_WORKERS))
    if workers * cores_per_worker > len(cores):
        raise InputError(
            f"--workers: {workers} workers with {cores_per_worker} core(s) each need more than the "
            f"{len(cores)} cores here. Workers that share a core would time each other"
        )
    settings = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores_per_worker))
    # XLA sizes its thread pool by this where a process cannot be pinned.
    settings["PJRT_NPROC"] = str(cores_per_worker)
    if devices > 1:
        settings["JAX_NUM_CPU_DEVICES"] = str(devices)
    if platform == "cpu":
        settings["JAX_PLATFORMS"] = "cpu"
    taken = claim_cores(cores, workers * cores_per_worker, physical)
    shares = (taken[at : at + cores_per_worker] for at in range(0, len(taken), cores_per_worker))
    return [
        Slot(tuple(own), settings, twins=tuple(sorted(hyperthreads(own) - set(taken))))
        for own in shares
    ]


def with_repeatable_sums(slot: Slot) -> Slot:
    """A GPU otherwise adds in whatever order its threads arrive."""
    if "CUDA_VISIBLE_DEVICES" not in slot.environment:
        return slot
    flags = f"--xla_gpu_deterministic_ops=true {os.environ.get('XLA_FLAGS', '')}"
    return replace(slot, environment=slot.environment | {"XLA_FLAGS": flags})


def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _cpu_chosen() -> bool:
    return os.environ.get("JAX_PLATFORMS", "").lower() == "cpu"


def _usable_gpus() -> list[str]:
    has_plugin = bool(importlib.metadata.entry_points(group="jax_plugins"))
    return _gpus() if has_plugin and not _cpu_chosen() else []


def _has_tpu_library() -> bool:
    return not _cpu_chosen() and importlib.util.find_spec("libtpu") is not None


def _gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name not in ("", "-1")]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def _gpu_slots(gpus: list[str], workers: int | None, devices: int) -> list[Slot]:
    """A worker sees only its own GPUs, so it can take their memory at once, in one piece."""
    workers = _accelerator_workers(workers, devices, len(gpus))
    shares = (gpus[start : start + devices] for start in range(0, workers * devices, devices))
    # JAX refuses to be given both names.
    memory = dict(zip(_FRACTION_VARIABLES, (str(gpu_memory_fraction()), ""), strict=True))
    return [Slot(environment={"CUDA_VISIBLE_DEVICES": ",".join(own), **memory}) for own in shares]


def _tpu_slots(workers: int | None, devices: int) -> list[Slot]:
    """One chip a worker, or the whole host for a trial on several devices."""
    chips = _tpu_chips()
    if devices > 1 or chips < 2:
        return [Slot()] * _accelerator_workers(workers, 1, 1)
    alone = dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS"), "1,1,1")
    return [
        Slot(environment={"TPU_VISIBLE_CHIPS": str(chip), **alone})
        for chip in range(_accelerator_workers(workers, 1, chips))
    ]


def _with_cores(slots: list[Slot]) -> list[Slot]:
    """A loader starts a worker for each core that it may use, so each slot gets its share."""
    cores = sorted(usable_cores_in_order()[0])
    share = len(cores) // len(slots)
    if len(slots) == 1 or not share:
        return slots
    return [
        replace(slot, cores=tuple(cores[index * share : (index + 1) * share]))
        for index, slot in enumerate(slots)
    ]


def count_accelerators(platform: str | None) -> int:
    if platform == "cpu":
        return 0
    return len(_usable_gpus()) or (max(1, _tpu_chips()) if _has_tpu_library() else 0)


def _tpu_chips() -> int:
    return len([*Path("/dev").glob("accel[0-9]*")] or [*Path("/dev/vfio").glob("[0-9]*")])


def _accelerator_workers(workers: int | None, devices: int, present: int) -> int:
    workers = workers or max(1, present // devices)
    if workers * devices > present:
        raise InputError(
            f"--workers and --devices: {workers} worker(s) with {devices} device(s) each need more "
            f"than the {present} here. Workers that share one would time each other"
        )
    return workers
