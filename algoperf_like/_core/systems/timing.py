"""Timing calls one after another."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from algoperf_like._core.records.cards import Timing

_WARM_UP_CALLS = 3  # the first one compiles
# A 99th percentile needs 100 calls. A slow model gets ten times the seconds, and ten calls.
_ENOUGH = ((1, 100), (10, 10))


def time_calls(
    call: Callable[[Any], object],
    batches: Iterable[Any],
    batch_size: int,
    seconds: float = np.inf,
    now: Callable[[], float] = time.perf_counter,
) -> Timing:
    """Until the batches or the seconds run out. `call` must wait for its own result."""
    laps: list[float] = []
    spent = 0.0
    for batch in batches:
        for _ in range(0 if laps else _WARM_UP_CALLS):
            call(batch)
        start = now()
        call(batch)
        laps.append(now() - start)
        spent += laps[-1]
        if any(spent >= spells * seconds and len(laps) >= calls for spells, calls in _ENOUGH):
            break
    ms = 1000 * np.array(laps)
    # By nearest rank, so that a percentile is a time that some call took.
    p90, p99 = np.percentile(ms, [90, 99], method="inverted_cdf").tolist()
    mean, median = float(ms.mean()), float(np.median(ms))
    return Timing(batch_size, len(laps), mean, median, p90, p99, batch_size * len(laps) / spent)


def best_within(timings: list[Timing], bound_ms: float) -> Timing | None:
    """The most throughput whose 99th percentile keeps the bound."""
    within = [timing for timing in timings if timing.p99_ms <= bound_ms]
    return max(within, key=lambda timing: timing.examples_per_s, default=None)
