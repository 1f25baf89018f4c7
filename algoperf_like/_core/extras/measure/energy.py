"""Joules from the machine's own counters: NVML on an NVIDIA GPU, RAPL on a CPU."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from algoperf_like._core.errors import install_command

POWERCAP = Path("/sys/class/powercap")
# Far below the minutes that RAPL takes to wrap, and rare enough not to slow the work.
_POLL_S = 0.25


class NoMeter(Exception):
    """Why energy cannot be measured here."""


@dataclass(frozen=True)
class Counter:
    read: Callable[[], float]  # in joules
    wraps_at: float = 0.0


@dataclass(frozen=True)
class Spent:
    joules: float
    seconds: float
    calls: int


@dataclass(frozen=True)
class Meter:
    covers: str  # in words
    counters: list[Counter]

    def spent_on(
        self,
        work: Callable[[], object],
        seconds: float,
        now: Callable[[], float] = time.perf_counter,
    ) -> Spent:
        """Repeats `work` for at least `seconds`."""
        readings = [counter.read() for counter in self.counters]
        joules, calls = 0.0, 0
        start = polled = now()
        while polled - start < seconds:
            while now() - polled < _POLL_S:
                work()
                calls += 1
            polled = now()
            for index, counter in enumerate(self.counters):
                before, readings[index] = readings[index], counter.read()
                wrapped = readings[index] < before
                joules += readings[index] - before + (counter.wraps_at if wrapped else 0.0)
        if joules <= 0:
            raise NoMeter("the energy counter does not advance, as in many virtual machines")
        return Spent(joules, polled - start, calls)


def find_meter(platform: str, device_count: int) -> Meter:
    if platform == "cpu":
        return rapl_meter(POWERCAP)
    if platform == "gpu":
        return nvml_meter(device_count)
    raise NoMeter(f"no meter is known for a {platform}")


def rapl_meter(powercap: Path) -> Meter:
    """Packages and memory. The other zones (core, uncore, psys) overlap with those."""
    try:
        names = {zone: (zone / "name").read_text() for zone in powercap.glob("intel-rapl:*")}
        zones = [zone for zone, name in names.items() if name.startswith(("package", "dram"))]
        counters = [_rapl_counter(zone) for zone in zones]
    except (OSError, ValueError) as error:
        raise NoMeter(f"RAPL cannot be read, which often needs root: {error}") from None
    if not counters:
        raise NoMeter(f"there is no RAPL counter in {powercap}")
    memory = " and memory" if any(name.startswith("dram") for name in names.values()) else ""
    return Meter(f"RAPL: every CPU package{memory}, with idle power and other programs", counters)


def _rapl_counter(zone: Path) -> Counter:
    def joules(file: str) -> float:
        return int((zone / file).read_text()) / 1e6

    joules("energy_uj")  # the one file that is often root's alone
    return Counter(lambda: joules("energy_uj"), joules("max_energy_range_uj"))


def nvml_meter(device_count: int) -> Meter:
    try:
        import pynvml
    except ImportError:
        raise NoMeter(f"NVML needs a library: {install_command('energy')}") from None

    def counter(gpu: str) -> Counter:
        if gpu.isdigit():
            if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
                raise NoMeter("NVML's numbers are CUDA's only under CUDA_DEVICE_ORDER=PCI_BUS_ID")
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(gpu))
        else:
            handle = pynvml.nvmlDeviceGetHandleByUUID(gpu)
        pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)  # GPUs before Volta refuse
        return Counter(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3)

    # NVML sees every GPU of the machine, whichever ones CUDA shows to this worker.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(device_count)))
    try:
        pynvml.nvmlInit()
        counters = [counter(gpu.strip()) for gpu in visible.split(",")[:device_count]]
    except pynvml.NVMLError as error:
        raise NoMeter(f"NVML cannot be read: {error}") from None
    return Meter("NVML: the GPU boards, with idle power but without the host", counters)
