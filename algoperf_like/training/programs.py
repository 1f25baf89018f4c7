"""A workload's compiled programs, which all submissions and trials share."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from algoperf_like.errors import InputError
from algoperf_like.mode import Mode
from algoperf_like.training.evaluation import Evaluator, count_examples
from algoperf_like.training.lifting import Compiler
from algoperf_like.training.network import Network, Tree, build_network, init_key
from algoperf_like.training.packing import Packing
from algoperf_like.workload import Workload
from tuning.plan import derive_seed

# The programs take and return flat lists of arrays, which JAX dispatches faster than trees.
# Parameters and gradients are packed.
Leaves = list[jax.Array]


class Setting(NamedTuple):
    """What stays the same through a trial, as arguments of the gradient."""

    key_data: jax.Array
    label_smoothing: jax.Array
    dropout_rate: jax.Array | None


class Programs:
    def __init__(self, workload: Workload, lift: bool = True) -> None:
        self.workload = workload
        self.streams = workload.defines("train_iterator")
        self.compiler = Compiler(lift)
        self.network: Network = build_network(workload, self._example_inputs)
        self.param_shapes, self.state_shapes = self.network.shapes
        self.packing = Packing(self.param_shapes)
        self._state_tree = jax.tree.structure(self.state_shapes)
        self._gradients: dict[tuple[int, bool], Any] = {}
        self.step_loss = jax.jit(self._step_loss, static_argnames="batch_size")
        self.state_after = jax.jit(self._state_after, static_argnames="batch_size")

    @cached_property
    def data(self) -> dict[str, Tree]:
        data = self.workload.call("load_data")
        for split in ("validation",) if self.streams else ("train", "validation"):
            if not isinstance(data, dict) or split not in data:
                raise InputError(f"{self.workload.path}: load_data returns no '{split}' split")
        return data

    @cached_property
    def train_split(self) -> Tree:
        return jax.device_put(self.data["train"])

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.workload, self.network, self.packing, self.data)

    def init(self, seed: int) -> tuple[Leaves, Leaves]:
        return self._init(np.uint32(derive_seed("init", seed)))

    def setting(self, seed: int, dropout_rate: float, label_smoothing: float) -> Setting:
        key_data = np.array([0, derive_seed("steps", seed)], np.uint32)
        rate = np.float32(dropout_rate) if dropout_rate else None
        return jax.device_put(Setting(key_data, np.float32(label_smoothing), rate))  # type: ignore[arg-type]

    def gradient(self, batch_size: int, setting: Setting, source: Tree) -> Any:
        """(gradients, state, step, params, setting, source) -> (gradients, state, step + 1, loss).

        `source` is the training split, or the batch if the workload streams. The last step's
        gradients come in only to lend their memory.
        """
        key = (batch_size, setting.dropout_rate is None)
        if key not in self._gradients:

            def gradient(
                _: Leaves, state: Leaves, step: Any, params: Leaves, setting: Setting, source: Tree
            ) -> tuple[Leaves, Leaves, jax.Array, jax.Array]:
                (loss, state), gradients = jax.value_and_grad(self._step_loss, has_aux=True)(
                    self.packing.unpack(params), state, step, setting, source, batch_size
                )
                return self.packing.pack(gradients), state, step + 1, loss

            params, state = self.init(0)
            arguments = (zeros_like(params), state, jax.device_put(np.int32(0)), params)
            jitted = jax.jit(gradient, donate_argnums=(0, 1, 2), keep_unused=True)
            program = jitted.lower(*arguments, setting, source).compile()
            # The first call sets up buffers and threads, which no trial should pay for.
            jax.block_until_ready(program(*arguments, setting, source))
            self._gradients[key] = program
        return self._gradients[key]

    def _state_after(self, params: Leaves, *arguments: Any, **size: Any) -> Leaves:
        return self._step_loss(self.packing.unpack(params), *arguments, **size)[1]

    def _step_loss(
        self,
        params: Tree,
        state: Leaves,
        step: Any,
        setting: Setting,
        source: Tree,
        batch_size: int,
    ) -> tuple[jax.Array, Leaves]:
        """The mean loss of a step's batch, and the model's state after it."""
        key = jax.random.wrap_key_data(setting.key_data, impl="threefry2x32")
        batch_key, model_key = jax.random.split(jax.random.fold_in(key, step))
        batch = source if self.streams else self._draw_batch(source, batch_key, batch_size)
        mode = Mode(True, model_key, setting.dropout_rate)
        outputs, new_state = self.network.apply(
            params, jax.tree.unflatten(self._state_tree, state), batch["inputs"], mode
        )
        summed, counts = self.workload.call("loss", outputs, batch, setting.label_smoothing)
        return jnp.sum(summed) / jnp.maximum(jnp.sum(counts), 1), jax.tree.leaves(new_state)

    def _draw_batch(self, train: Tree, key: jax.Array, batch_size: int) -> Tree:
        if self.workload.defines("train_batch"):
            return self.workload.call("train_batch", train, key, batch_size)
        rows = jax.random.randint(
            key, (batch_size,), 0, count_examples(self.workload, "train", train)
        )
        return jax.tree.map(lambda array: array[rows], train)

    @cached_property
    def _init(self) -> Any:
        def init(seed: jax.Array) -> tuple[Leaves, Leaves]:
            params, state = self.network.init(init_key(seed))
            return self.packing.pack(params), jax.tree.leaves(state)

        return jax.jit(init)

    def _example_inputs(self) -> Tree:
        return jax.tree.map(lambda array: array[:1], self.data["validation"]["inputs"])


def zeros_like(leaves: Leaves) -> Leaves:
    """Through NumPy, since JAX would compile a program for every shape."""
    return [jnp.array(np.zeros(leaf.shape, leaf.dtype)) for leaf in leaves]
