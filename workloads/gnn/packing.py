"""Packs graphs of many sizes into rows of one size, as fixed shapes need."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from algoperf_like._workloads.gnn import packing
from algoperf_like._workloads.shared.loading import Source


class Graph(NamedTuple):
    """An undirected graph. `ends` holds each edge's two nodes, and an unknown label is NaN."""

    nodes: np.ndarray
    edges: np.ndarray
    ends: np.ndarray
    labels: np.ndarray


class RowSize(NamedTuple):
    """What one row holds. Each undirected edge takes two places, one for each direction."""

    graphs: int
    nodes: int
    edges: int


def pack(graphs: Iterable[Graph], size: RowSize) -> dict[str, Any]:
    """Fills rows with the graphs in order, and returns a split whose examples are those rows."""
    return pack_rows(list(fill_rows(graphs, size)), size)


def pack_rows(rows: list[list[Graph]], size: RowSize) -> dict[str, Any]:
    """The arrays of rows that `fill_rows` made.

    Padding nodes and edges point past the last node and graph, so that segment sums drop them.
    `weights` is 0 for padding graphs and unknown labels.
    """
    first = rows[0][0]
    inputs = {
        "nodes": np.zeros((len(rows), size.nodes, first.nodes.shape[1]), np.float32),
        "edges": np.zeros((len(rows), size.edges, first.edges.shape[1]), np.float32),
        "senders": np.full((len(rows), size.edges), size.nodes, np.int32),
        "receivers": np.full((len(rows), size.edges), size.nodes, np.int32),
        "node_graphs": np.full((len(rows), size.nodes), size.graphs, np.int32),
        "edge_graphs": np.full((len(rows), size.edges), size.graphs, np.int32),
        "globals": np.zeros((len(rows), size.graphs, len(first.labels)), np.float32),
    }
    labels = np.full((len(rows), size.graphs, len(first.labels)), np.nan, np.float32)
    for row, members in enumerate(rows):
        nodes = edges = slice(0, 0)
        for index, graph in enumerate(members):
            nodes = slice(nodes.stop, nodes.stop + len(graph.nodes))
            edges = slice(edges.stop, edges.stop + 2 * len(graph.edges))
            ends = graph.ends.astype(np.int32) + nodes.start
            inputs["nodes"][row, nodes] = graph.nodes
            inputs["edges"][row, edges] = graph.edges.repeat(2, axis=0)
            inputs["senders"][row, edges] = ends.ravel()
            inputs["receivers"][row, edges] = ends[:, ::-1].ravel()
            inputs["node_graphs"][row, nodes] = inputs["edge_graphs"][row, edges] = index
            labels[row, index] = graph.labels
    return {"inputs": inputs, "targets": np.nan_to_num(labels), "weights": ~np.isnan(labels)}


def fill_rows(graphs: Iterable[Graph], size: RowSize) -> Iterator[list[Graph]]:
    """Each row's graphs. A row ends before the first graph that does not fit."""
    row: list[Graph] = []
    nodes = edges = 0
    for graph in graphs:
        need = RowSize(1, len(graph.nodes), 2 * len(graph.edges))
        if need.nodes > size.nodes or need.edges > size.edges:
            raise ValueError(f"a graph needs a row of {need}, but rows are {size}")
        nodes, edges = nodes + need.nodes, edges + need.edges
        if len(row) == size.graphs or nodes > size.nodes or edges > size.edges:
            yield row
            row, nodes, edges = [], need.nodes, need.edges
        row.append(graph)
    yield row


def count_fitting(nodes: np.ndarray, edges: np.ndarray, size: RowSize, rows: int) -> int:
    """How many graphs `fill_rows` puts in its first `rows` rows, given the places each takes."""
    count = 0
    for _ in range(rows):
        next_row = slice(count, count + size.graphs)
        fits = (nodes[next_row].cumsum() <= size.nodes) & (edges[next_row].cumsum() <= size.edges)
        count += int(fits.sum())
    return count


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
