"""A trained model's latency, throughput and quality, on its validation examples."""

import itertools
import math
from typing import Any

import jax
import numpy as np

from algoperf_like._core.records.cards import Precision, Timing
from algoperf_like._core.source import describe_failure
from algoperf_like._core.systems.serving import PRECISIONS, Server
from algoperf_like._core.systems.timing import time_calls
from algoperf_like._core.training.evaluation import filled_batches, reduce_results
from algoperf_like._core.training.network import Tree
from algoperf_like._core.training.programs import Programs
from algoperf_like._core.training.splits import count_examples

_DEFAULT_SIZES = 5
_BATCHES_HELD = 4  # to cycle through while throughput is timed


class Inference:
    def __init__(self, programs: Programs, params: Tree, state: Tree, spell_s: float) -> None:
        self._workload, self._split = programs.workload, programs.data["validation"]
        self._spell_s = spell_s
        self._servers = {name: Server(programs, params, state, name) for name in PRECISIONS}
        self.server = self._servers["float32"]
        self.examples = count_examples(self._workload, "validation", self._split)
        on_one_device = self._workload.config.eval_batch_size // programs.devices.count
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
