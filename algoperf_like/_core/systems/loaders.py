"""The loaders that `measure` compares: the workload's own, NumPy, grain, and users' files."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from algoperf_like._core.errors import InputError
from algoperf_like._core.source import Source, describe_failure
from algoperf_like._core.training.devices import Devices
from algoperf_like._core.training.network import Tree
from algoperf_like._core.training.splits import count_rows, take_rows
from algoperf_like._core.workload import Workload

OWN, IN_MEMORY, GRAIN = "workload", "in memory", "grain"
_ENDLESS = 2**48  # grain's own endless length overflows in batches of one


@dataclass(frozen=True)
class Loader:
    name: str
    open: Callable[[int, Any], Any]  # (batch size, workers) -> an iterator, as a workload's
    workers: int | None = None  # its usual number; None leaves it to the loader
    has_workers: bool = True
    put: Callable[[Tree], Tree] = jax.device_put

    def in_rows_of(self, examples: float) -> "Loader":
        """For a workload whose batch size counts examples that it packs into rows."""
        return replace(self, open=lambda size, n: self.open(math.ceil(size / examples), n))

    def onto(self, devices: Devices) -> "Loader":
        def put(batch: Tree) -> Tree:
            divides = count_rows(batch) % devices.count == 0
            return devices.put_rows(batch) if divides else jax.device_put(batch)

        return replace(self, put=put)


class Stateless:
    """A plain iterator, with the methods that training asks of a workload's."""

    def __init__(self, batches: Iterator[Tree]) -> None:
        self._batches = batches

    def __next__(self) -> Tree:
        return next(self._batches)

    def get_state(self) -> None:
        pass

    def set_state(self, state: None) -> None:
        pass


def own_loader(workload: Workload) -> Loader:
    def open_own(batch_size: int, workers: int | None) -> Any:
        own = workload
        if workers is not None:
            overrides = dict(workload.ref.overrides) | {"loader_workers": workers}
            own = Workload(replace(workload.ref, overrides=tuple(overrides.items())))
        rows = [slice(0, batch_size)] if workload.accepts("train_iterator", "rows") else []
        return own.call("train_iterator", 0, batch_size, *rows)

    config = workload.config
    has_workers = workload.ref.is_built_in or "loader_workers" in config
    return Loader(OWN, open_own, config.get("loader_workers"), has_workers)


def memory_loader(examples: Tree) -> Loader:
    def batches(batch_size: int) -> Iterator[Tree]:
        random = np.random.default_rng(0)
        while True:
            yield take_rows(examples, random.integers(count_rows(examples), size=batch_size))

    return Loader(
        IN_MEMORY, lambda batch_size, _: Stateless(batches(batch_size)), has_workers=False
    )


def grain_loader(examples: Tree) -> Loader:
    """As grain is usually used: shuffled, an example at a time, and batched in threads."""
    import grain

    def open_grain(batch_size: int, workers: int) -> Any:
        count = count_rows(examples)
        rows = grain.MapDataset.range(count).shuffle(seed=0).repeat(_ENDLESS // count)
        batches = rows.map(lambda row: take_rows(examples, row)).batch(batch_size)
        options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers)
        return iter(batches.to_iter_dataset(options))

    return Loader(GRAIN, open_grain, workers=1)


def file_loader(source: Source, workload: Workload, examples: Tree) -> Loader:
    """A user's file, which defines batches(config, examples, batch_size, workers)."""
    function = getattr(source.execute(), "batches", None)
    if not callable(function):
        raise InputError(
            f"{source.path}: batches is missing. Define batches(config, examples, batch_size, "
            "workers), which returns an endless iterator"
        )

    def batches(batch_size: int, workers: int) -> Iterator[Tree]:
        try:
            iterator = iter(function(workload.config, examples, batch_size, workers))
            first = next(iterator, None)
            _check_batch(first, examples, batch_size)
            yield from itertools.chain([first], iterator)
            raise InputError("batches must be endless, but it ended")
        except Exception as error:
            raise InputError(describe_failure(error, source.path)) from None

    return Loader(source.path.name, lambda *setting: Stateless(batches(*setting)), workers=1)


def _check_batch(batch: Tree, examples: Tree, batch_size: int) -> None:
    """A loader that made smaller batches would look faster than it is."""
    wanted = jax.tree.map(lambda array: (batch_size, *array.shape[1:]), examples)
    if (found := jax.tree.map(np.shape, batch)) != wanted:
        raise InputError(f"a batch must have the shapes {wanted}, not {found}")
