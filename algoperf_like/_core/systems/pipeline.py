"""An input pipeline's speed on its own, and how long it keeps training waiting."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import jax

from algoperf_like._core.process import usable_cores
from algoperf_like._core.records.cards import Feed
from algoperf_like._core.systems.loaders import Loader
from algoperf_like._core.training.batches import PREFETCHED, Stream
from algoperf_like._core.training.clock import Clock

_WORKERS = (1, 2, 4)
_PREFETCH = (0, 2, 8)
_BATCH_FACTOR = 4
_FEWEST_BATCHES = 8
# Workers read ahead and deliver in bursts. A spell must span several, and start after the first.
_AHEAD_PER_WORKER = 2
_BURSTS = 4

Step = Callable[[], object]


class Spell(NamedTuple):
    batches_per_s: float
    waiting_share: float


def sweep(loader: Loader, batch_size: int, step: Step, seconds: float) -> Iterator[Feed]:
    """The setting that training uses, then its workers, prefetch and batch size varied in turn."""
    usual = loader.workers
    settings = [
        (usual, PREFETCHED, batch_size),
        *((workers, PREFETCHED, batch_size) for workers in _WORKERS if loader.has_workers),
        *((usual, prefetch, batch_size) for prefetch in _PREFETCH),
        (usual, PREFETCHED, max(batch_size // _BATCH_FACTOR, 1)),
        (usual, PREFETCHED, batch_size * _BATCH_FACTOR),
    ]
    for workers, prefetch, size in dict.fromkeys(settings):
        fed_step = step if size == batch_size else None
        yield measure_feed(loader, workers, prefetch, size, fed_step, seconds)


def unfed_steps_per_s(step: Step, seconds: float) -> float:
    return _take(lambda: None, step, seconds, _FEWEST_BATCHES, time.perf_counter).batches_per_s


def measure_feed(
    loader: Loader,
    workers: int | None,
    prefetch: int,
    batch_size: int,
    step: Step | None,
    seconds: float,
    now: Callable[[], float] = time.perf_counter,
) -> Feed:
    """Through the runner's own reader. `step` trains once, and waits for the device."""
    burst = _AHEAD_PER_WORKER * (workers or usable_cores()) if loader.has_workers else 0

    def steady(step: Step | None) -> Spell:
        _take(stream.next, step, seconds / 4, burst + prefetch + 1, now)
        return _take(stream.next, step, seconds, max(_FEWEST_BATCHES, _BURSTS * burst), now)

    start = now()
    with closing(Stream(loader.open(batch_size, workers), Clock(), loader.put, prefetch)) as stream:
        jax.block_until_ready(stream.example)
        first_batch_s = now() - start
        alone, fed = steady(None), steady(step) if step else None
    return Feed(
        loader.name,
        workers,
        prefetch,
        batch_size,
        first_batch_s,
        alone.batches_per_s * batch_size,
        fed.waiting_share if fed else None,
        fed.batches_per_s * batch_size if fed else None,
    )


def _take(
    next_batch: Callable[[], object],
    step: Step | None,
    seconds: float,
    fewest: int,
    now: Callable[[], float],
) -> Spell:
    """Each step ends before the next batch is asked for, so every wait is an idle device's.

    A trial queues its steps instead. Its `input` clock therefore also runs while the device is
    still busy, and cannot tell an input-bound run from one that only just keeps up.
    """
    batches, waited = 0, 0.0
    start = now()
    while batches < fewest or now() - start < seconds:
        asked = now()
        jax.block_until_ready(next_batch())
        waited += now() - asked
        if step:
            step()
        batches += 1
    elapsed = now() - start
    return Spell(batches / elapsed, waited / elapsed)
