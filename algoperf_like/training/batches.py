"""Where a trial's batches come from: a split on the device, or a prefetched iterator."""

import copy
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from algoperf_like.training.clock import Clock
from algoperf_like.training.network import Tree

_PREFETCHED = 2


class DeviceSplit:
    """The gradient draws its own batch from (seed, step), so there is no position to keep."""

    position = None

    def __init__(self, split: Tree) -> None:
        self.example = split

    def next(self) -> Tree:
        return self.example

    def seek(self, position: Any) -> None:
        pass

    def close(self) -> None:
        pass


class Stream:
    """A workload's iterator, read ahead by one thread. Waiting for it is scored, as input."""

    def __init__(self, iterator: Any, clock: Clock) -> None:
        self._iterator = iterator
        self._clock = clock
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._ahead: deque[Future[tuple[Tree, Any]]] = deque()
        start = copy.deepcopy(iterator.get_state())
        self.example, _ = self._read()
        self.seek(start)

    def next(self) -> Tree:
        with self._clock.during("input"):
            while len(self._ahead) <= _PREFETCHED:
                self._ahead.append(self._thread.submit(self._read))
            # The iterator is further on, so the position to save travels with each batch.
            batch, self.position = self._ahead.popleft().result()
        return batch

    def seek(self, position: Any) -> None:
        """Only before the first `next`."""
        self._iterator.set_state(position)
        self.position = position

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _read(self) -> tuple[Tree, Any]:
        return jax.device_put(next(self._iterator)), copy.deepcopy(self._iterator.get_state())
