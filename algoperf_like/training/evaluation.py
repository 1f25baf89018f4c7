"""A workload's metrics on a whole split."""

from typing import Any

import jax
import numpy as np

from algoperf_like.errors import InputError
from algoperf_like.mode import Mode
from algoperf_like.training.network import Network, Tree
from algoperf_like.training.packing import Packing
from algoperf_like.workload import Workload


def count_examples(workload: Workload, name: str, split: Tree) -> int:
    """JAX would quietly clamp an index into an array that is too short."""
    sizes = {len(array) for array in jax.tree.leaves(split)}
    if len(sizes) != 1 or 0 in sizes:
        raise InputError(
            f"{workload.path}: load_data: the arrays of '{name}' must have one length above 0, "
            f"not {sorted(sizes)}"
        )
    return sizes.pop()


class Evaluator:
    """Gathers one result per example, then reduces once, so that batching cannot matter."""

    def __init__(
        self, workload: Workload, network: Network, packing: Packing, data: dict[str, Tree]
    ) -> None:
        self._workload = workload
        self._network = network
        self._packing = packing
        self._splits = {name: data[name] for name in data if name in ("validation", "test")}
        self._sizes = {name: count_examples(workload, name, data[name]) for name in self._splits}
        size = min(workload.config.eval_batch_size, self._sizes["validation"])
        self._batches = {name: self._on_device(name, size) for name in self._splits}
        self._program = (
            jax.jit(self._per_example)
            .lower(
                packing.shapes, jax.tree.leaves(network.shapes[1]), self._batches["validation"][0]
            )
            .compile()
        )

    @property
    def has_test_split(self) -> bool:
        return "test" in self._splits

    def __call__(self, split: str, params: list[Any], state: list[Any]) -> dict[str, float]:
        """The metrics under AlgoPerf's column names, such as `validation/loss`."""
        size = self._sizes[split]
        parts = jax.device_get([self._program(params, state, b) for b in self._batches[split]])
        results = jax.tree.map(lambda *arrays: np.concatenate(arrays)[:size], *parts)
        with np.errstate(all="ignore"):  # a diverged trial is a result, not a warning
            if self._workload.defines("metrics"):
                metrics = self._workload.call("metrics", results, self._splits[split])
            else:
                metrics = {"loss": results["loss"].sum(dtype=np.float64) / results["count"].sum()}
        if self._workload.config.metric not in metrics:
            raise InputError(
                f"{self._workload.path}: config.metric is '{self._workload.config.metric}', "
                f"but the metrics are {', '.join(metrics)}"
            )
        columns = {f"{split}/{name}": float(value) for name, value in metrics.items()}
        return columns | {f"{split}/num_examples": size}

    def _on_device(self, split: str, batch_size: int) -> list[Tree]:
        """Batches of one shape: the last is filled with examples whose results are dropped."""
        size = self._sizes[split]

        def batch(start: int) -> Tree:
            rows = np.arange(start, start + batch_size) % size
            return jax.tree.map(lambda array: array[rows], self._splits[split])

        return jax.device_put([batch(start) for start in range(0, size, batch_size)])

    def _per_example(self, params: list[Any], state: list[Any], batch: Tree) -> dict[str, Any]:
        state_tree = jax.tree.unflatten(jax.tree.structure(self._network.shapes[1]), state)
        model: Any = self._network.bind(self._packing.unpack(params), state_tree)
        if self._workload.defines("evaluate"):
            results = self._workload.call("evaluate", model, batch, Mode())
        else:
            summed, counts = self._workload.call("loss", model(batch["inputs"], Mode()), batch, 0.0)
            results = {"loss": summed, "count": counts}
        rows = len(jax.tree.leaves(batch)[0])
        for name, array in results.items():
            if np.shape(array)[:1] != (rows,):
                raise InputError(
                    f"{self._workload.path}: '{name}' must have one entry per example, "
                    f"but its shape is {np.shape(array)} in a batch of {rows}"
                )
        return results
