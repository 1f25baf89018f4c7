"""Streams batches with grain.

A batch is a pure function of the seed and its step. So the whole state is the step, and neither
the number of workers nor the rows that a host asks for can change a row. Workers are threads,
which start at once and copy nothing; decoders and NumPy release the interpreter's lock. A pipeline
that needs more cores than the remaining Python lets threads use asks for processes.
"""

import functools
import signal
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import jax
import numpy as np
from ml_collections import ConfigDict

from algoperf_like.toolkit import InputError, die_with_parent, usable_cores

Tree = Any
Transform = Callable[[Any, np.random.Generator], Tree]

# The rows that a worker makes at a time. Several workers share a batch, so few are held at once.
_PIECE = 32
_MOST_THREADS = 4  # for a pipeline that may use processes
_ENDLESS = 2**48
_ORDER, _EXAMPLE, _BATCH = range(3)


class Source(Protocol):
    """Examples by position. Several threads read it at once."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def workers(config: ConfigDict) -> int:
    """`config.loader_workers`, or one for each core that this process may use."""
    if (asked := config.get("loader_workers") or 0) < 0:
        raise InputError(f"config.loader_workers must be 0 (one a core) or more, not {asked}")
    return asked or usable_cores()


def section(source: Source, start: int, stop: int | None = None) -> Source:
    """A run of a source's examples."""
    import grain

    return grain.MapDataset.source(source)[start:stop]


def shuffled(source: Source, seed: int) -> Source:
    """The source without end, in a new order each epoch. The order takes no memory."""
    import grain

    order = int(np.random.default_rng([_ORDER, seed]).integers(2**32))
    return grain.MapDataset.source(source).shuffle(order).repeat()


class StepIterator:
    """A workload's `train_iterator`, from a function that makes a batch from its step.

    With `pieces` above 1, `make(step * pieces + i)` makes the i-th run of that batch's rows.
    """

    def __init__(
        self, make: Callable[[int], Tree], workers: int, pieces: int = 1, processes: bool = False
    ) -> None:
        self._make, self._workers, self._pieces = make, workers, pieces
        self._start = _in_processes if processes and workers > _MOST_THREADS else _in_threads
        self._step = 0
        self._stream: Any = None

    def __iter__(self) -> "StepIterator":
        return self

    def __next__(self) -> Tree:
        if self._stream is None:
            self._stream = self._start(
                self._make, self._step * self._pieces, _ENDLESS, self._workers
            )
        batch = _joined([next(self._stream) for _ in range(self._pieces)])
        self._step += 1
        return batch

    def get_state(self) -> dict[str, int]:
        return {"step": self._step}

    def set_state(self, state: dict[str, int]) -> None:
        self.close()
        self._step = state["step"]

    def close(self) -> None:
        """Drops what was read ahead, and leaves no thread."""
        if self._stream is not None:
            self._stream.close()
            self._stream = None


def train_iterator(
    source: Source,
    transform: Transform,
    *,
    seed: int,
    batch_size: int,
    rows: slice,
    workers: int,
    finish: Transform | None = None,
    processes: bool = False,
) -> StepIterator:
    """Endless shuffled batches of `transform(example, generator)`, with a new generator each time.

    `finish(rows, generator)` works on stacked rows. It gets any run of a batch's rows, and its
    generator starts alike for every run of one batch.

    With `processes`, more than a few workers are processes, which take seconds to start.
    """
    examples = shuffled(source, seed)
    wanted = range(batch_size)[rows]
    runs = [wanted[start : start + _PIECE] for start in range(0, len(wanted), _PIECE)]

    def make(piece: int) -> Tree:
        step, run = piece // len(runs), runs[piece % len(runs)]
        positions = [step * batch_size + row for row in run]
        batch = _stacked(
            [transform(examples[p], np.random.default_rng([_EXAMPLE, seed, p])) for p in positions]
        )
        return finish(batch, np.random.default_rng([_BATCH, seed, step])) if finish else batch

    return StepIterator(make, workers, len(runs), processes)


def array_iterator(
    arrays: Tree, augment: Transform | None, *, seed: int, batch_size: int, rows: slice
) -> StepIterator:
    """Endless shuffled batches of arrays in memory. `augment` gets each whole batch at once."""
    size = len(jax.tree.leaves(arrays)[0])

    @functools.lru_cache(2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([_ORDER, seed, epoch]).permutation(size)

    def make(step: int) -> Tree:
        epochs, places = np.divmod(step * batch_size + np.arange(batch_size), size)
        chosen = np.concatenate([order(int(e))[places[epochs == e]] for e in np.unique(epochs)])
        batch = jax.tree.map(lambda array: array[chosen], arrays)
        if augment:
            batch = augment(batch, np.random.default_rng([_BATCH, seed, step]))
        return jax.tree.map(lambda array: array[rows], batch)

    return StepIterator(make, workers=0)  # the runner's own thread reads ahead


class LazySplit:
    """An evaluation split of `transform(example)`, read in order whenever it is evaluated."""

    def __init__(self, source: Source, transform: Callable[[Any], Tree], workers: int) -> None:
        self.source, self.transform, self._workers = source, transform, workers

    def __len__(self) -> int:
        return len(self.source)

    def batches(self, batch_size: int) -> Iterator[Tree]:
        positions = range(len(self))
        batches = [positions[start : start + batch_size] for start in positions[::batch_size]]
        runs = [batch[i : i + _PIECE] for batch in batches for i in range(0, len(batch), _PIECE)]

        def make(piece: int) -> Tree:
            return _stacked([self.transform(self.source[p]) for p in runs[piece]])

        stream = _in_threads(make, 0, len(runs), self._workers)
        try:
            for batch in batches:
                yield _joined([next(stream) for _ in batch[::_PIECE]])
        finally:
            stream.close()


def _in_threads(make: Callable[[int], Tree], start: int, stop: int, workers: int) -> Any:
    """Not grain's threads, which go on reading for a while after they are closed."""
    if not workers:
        yield from map(make, range(start, stop))
        return
    threads, ahead = ThreadPoolExecutor(workers), deque[Future[Tree]]()
    try:
        for piece in range(start, stop):
            ahead.append(threads.submit(make, piece))
            if len(ahead) > 2 * workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def _in_processes(make: Callable[[int], Tree], start: int, stop: int, workers: int) -> Any:
    import grain

    pieces = grain.MapDataset.range(start, stop).map(make).to_iter_dataset(grain.ReadOptions(0, 0))
    options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=1)
    return iter(pieces.mp_prefetch(options, worker_init_fn=_live_as_long_as_the_trial))


def _live_as_long_as_the_trial(*_: int) -> None:
    """A scheduler signals all of a job, and the trial needs batches until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    die_with_parent()


def _stacked(examples: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def _joined(runs: list[Tree]) -> Tree:
    return runs[0] if len(runs) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *runs)
