"""A trained model's latency, throughput and quality, on its validation examples."""

import itertools
import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from algoperf_like._core.contracts.source import describe_failure
from algoperf_like._core.extras.measure.cards import Precision, Timing
from algoperf_like._core.extras.measure.serving import PRECISIONS, Server
from algoperf_like._core.training.evaluation import filled_batches, reduce_results
from algoperf_like._core.training.network import Tree
from algoperf_like._core.training.programs import Programs
from algoperf_like._core.training.splits import count_examples

_WARM_UP_CALLS = 3  # the first one compiles
# A 99th percentile needs 100 calls. A slow model gets ten times the seconds, and ten calls.
_ENOUGH = ((1, 100), (10, 10))
_DEFAULT_SIZES = 5
_BATCHES_HELD = 4  # to cycle through while throughput is timed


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
        if any(spent >= windows * seconds and len(laps) >= calls for windows, calls in _ENOUGH):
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


class Inference:
    def __init__(self, programs: Programs, params: Tree, state: Tree, spell_s: float) -> None:
        self._workload, self._split = programs.workload, programs.data["validation"]
        self._spell_s = spell_s
        self._servers = {name: Server(programs, params, state, name) for name in PRECISIONS}
        self.server = self._servers["float32"]
        self.examples = count_examples(self._workload, "validation", self._split)
        parts = programs.devices.count * programs.numerics.accumulation_steps
        on_one_device = self._workload.config.eval_batch_size // parts
        self._largest = min(max(1, on_one_device), self.examples)

    def default_batch_sizes(self) -> list[int]:
        """Powers of two, up to the size that evaluation has shown to fit in memory."""
        powers = np.linspace(0, math.log2(self._largest), _DEFAULT_SIZES)[:-1]
        return sorted({min(2 ** round(power), self._largest) for power in powers} | {self._largest})

    def batches(self, size: int) -> Any:
        return filled_batches(self._workload, "validation", self._split, size)

    def latency(self, most_examples: int | None) -> Timing:
        return time_calls(self.server, itertools.islice(self.batches(1), most_examples), 1)

    def throughput(self, size: int, server: Server | None = None) -> Timing:
        held = itertools.cycle(list(itertools.islice(self.batches(size), _BATCHES_HELD)))
        return time_calls(server or self.server, held, size, self._spell_s)

    def precisions(self) -> dict[str, Precision]:
        return {name: self._precision(server) for name, server in self._servers.items()}

    def _precision(self, server: Server) -> Precision:
        try:
            parts = [server(batch) for batch in self.batches(self._largest)]
            metrics = reduce_results(self._workload, parts, self._split, self.examples)
        except (jax.errors.JaxRuntimeError, TypeError, ValueError) as error:
            if server is self.server:
                raise
            return Precision(server.weight_bytes, {}, None, describe_failure(error, None))
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        return Precision(server.weight_bytes, finite, self.throughput(self._largest, server))
