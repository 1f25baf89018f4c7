"""How much of a worker's cores other programs take while a trial's steps are timed."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from algoperf_like._core.process import SHARED_GPU

# Losing more than this could pass for the 5% that a verdict calls a practical difference.
QUIET_CPU_SHARE = 0.95
_SLACK_S = 0.02  # what the system itself may take from a very short trial
_HYPERTHREAD_COST = 0.3  # about the speed that a core loses while its twin is busy
_PROBE_S = 0.25


@dataclass
class _Meter:
    lost_so_far: Callable[[], float]
    # The system counts a core's time in ticks, too coarse for one run of steps.
    whole_trial: bool
    lost_s: float = 0.0
    wall_s: float = 0.0
    _mark: tuple[float, float] | None = None

    def start(self) -> None:
        if not (self.whole_trial and self._mark):
            self._mark = self.lost_so_far(), time.perf_counter()

    def stop(self) -> None:
        before, self._mark = self._mark, (self.lost_so_far(), time.perf_counter())
        if before:
            self.lost_s += self._mark[0] - before[0]
            self.wall_s += self._mark[1] - before[1]


class Load:
    """With no cores it measures nothing."""

    def __init__(
        self, cores: Sequence[int] = (), twins: Sequence[int] = (), may_idle: bool = False
    ) -> None:
        """`twins` are the cores' other hyperthreads, where no worker runs.

        A trial on one core that never waits has lost whatever time it did not get. For any other,
        it is the time that the cores gave to processes which are not ours.
        """
        self._meters: dict[str, _Meter] = {}
        if len(cores) == 1 and not may_idle:
            self._meters["own"] = _Meter(lambda: time.perf_counter() - time.process_time(), False)
        elif cores and hasattr(os, "sched_getaffinity"):
            self._meters["shared"] = _Meter(lambda: (_busy_s(cores) - _own_s()) / len(cores), True)
        if cores and twins:
            weight = _HYPERTHREAD_COST / len(cores)
            self._meters["twins"] = _Meter(lambda: weight * _busy_s(twins), True)

    def start(self) -> None:
        for meter in reversed(self._meters.values()):
            meter.start()

    def stop(self) -> None:
        for meter in self._meters.values():
            meter.stop()

    @property
    def share(self) -> float | None:
        """Of the cores' time, what was the trial's to use."""
        losses = [max(m.lost_s, 0) / m.wall_s for m in self._meters.values() if m.wall_s]
        return max(1 - sum(losses), 0.0) if losses else None

    @property
    def disturbed(self) -> bool:
        if os.environ.get(SHARED_GPU):
            return True
        lost_s = sum(meter.lost_s for meter in self._meters.values())
        return self.share is not None and self.share < QUIET_CPU_SHARE and lost_s > _SLACK_S

    def totals(self) -> dict[str, tuple[float, float]]:
        return {name: (meter.lost_s, meter.wall_s) for name, meter in self._meters.items()}

    def carry_over(self, totals: dict[str, Sequence[float]]) -> None:
        for name in totals.keys() & self._meters.keys():
            self._meters[name].lost_s, self._meters[name].wall_s = totals[name]


def await_quiet(cores: Sequence[int], twins: Sequence[int], patience_s: float) -> bool:
    """False if other programs have kept the cores busy for so long."""
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline and not os.environ.get(SHARED_GPU):
        load, end = Load(cores, twins), time.monotonic() + _PROBE_S
        load.start()
        while time.monotonic() < end:
            pass
        load.stop()
        if not load.disturbed:
            return True
        time.sleep(_PROBE_S)
    return False


def _busy_s(cores: Sequence[int]) -> float:
    times = dict(enumerate(psutil.cpu_times(percpu=True)))
    kinds = "user", "nice", "system", "steal"
    return sum(getattr(times.get(core), kind, 0.0) for core in cores for kind in kinds)


def _own_s() -> float:
    """With a loader's processes, alive or ended."""
    ended = os.times()
    seconds = time.process_time() + ended.children_user + ended.children_system
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds
