"""Endless training batches of packed graphs."""

import functools
import itertools
from typing import Any

import numpy as np

from algoperf_like._workloads.gnn import packing
from algoperf_like._workloads.shared.loading import Source


class PackedStream:
    """Batches of `rows` rows of shuffled graphs, of which it returns `own`.

    Where a row starts depends on every graph before it, so each host reads them all, in one thread.
    That thread sets the pace, and grain's shuffle would slow it by a third.
    """

    def __init__(
        self, graphs: Source, seed: int, size: packing.RowSize, rows: int, own: slice
    ) -> None:
        self._graphs, self._size, self._rows, self._own = graphs, size, rows, own
        self._order = functools.lru_cache(2)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(graphs))
        )
        self._next_graph = 0

    def __iter__(self) -> "PackedStream":
        return self

    def __next__(self) -> dict[str, Any]:
        graphs = map(self._graph, itertools.count(self._next_graph))
        rows = list(itertools.islice(packing.fill_rows(graphs, self._size), self._rows))
        self._next_graph += sum(map(len, rows))
        return packing.pack_rows(rows[self._own], self._size)

    def get_state(self) -> dict[str, int]:
        return {"next_graph": self._next_graph}

    def set_state(self, state: dict[str, int]) -> None:
        self._next_graph = state["next_graph"]

    def _graph(self, position: int) -> packing.Graph:
        epoch, place = divmod(position, len(self._graphs))
        return self._graphs[int(self._order(epoch)[place])]
