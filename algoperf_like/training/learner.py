"""A model and an optimizer in the course of one trial."""

from typing import Any

import jax
import numpy as np

from algoperf_like.records.experiment import Rules
from algoperf_like.submission import Hyperparameters, Submission
from algoperf_like.training.batch_norm import refit_statistics
from algoperf_like.training.batches import DeviceSplit, Stream
from algoperf_like.training.budget import make_budget
from algoperf_like.training.clock import Clock
from algoperf_like.training.optimizer import Optimizer, StepContext, TracedOptimizer, workload_view
from algoperf_like.training.programs import Leaves, Programs, zeros_like
from tuning.plan import derive_seed
from tuning.search_space import Point


def open_batches(programs: Programs, seed: int, size: int, clock: Clock) -> DeviceSplit | Stream:
    if not programs.streams:
        return DeviceSplit(programs.train_split)
    iterator = programs.workload.call("train_iterator", derive_seed("data", seed), size)
    return Stream(iterator, clock)


class Learner:
    """Holds the arrays, and advances them by compiled programs alone. It keeps no time.

    It is built, traced and compiled in turn, so that a check can stop at the stage that it needs.
    """

    def __init__(
        self,
        programs: Programs,
        submission: Submission,
        point: Point,
        rules: Rules,
        read: set[str] | None = None,
    ) -> None:
        self._programs = programs
        self._submission = submission
        ref, config = programs.workload.ref, programs.workload.config
        self._dropout_rate = point.get("dropout_rate", config.get("dropout_rate"))
        self._label_smoothing = point.get("label_smoothing", 0.0)
        self.batch_size = submission.batch_size([ref.name, ref.base], config.batch_size)
        self.budget = make_budget(config.step_budget, rules, self.batch_size / config.batch_size)
        self._view = workload_view(programs, self.budget, self.batch_size)
        self._transformation = submission.transformation(Hyperparameters(point, read), self._view)
        self.batches: DeviceSplit | Stream = DeviceSplit(None)
        self.step = 0

    def trace(self, seed: int, clock: Clock) -> None:
        programs = self._programs
        self._seed = seed
        self._setting = programs.setting(seed, self._dropout_rate, self._label_smoothing)
        self.batches = open_batches(programs, seed, self.batch_size, clock)
        self._source = self.batches.example
        self._device_step = jax.device_put(np.int32(0))
        self.loss = jax.device_put(np.float32(0))
        self.model_state = jax.tree.leaves(programs.state_shapes)
        self._traced = TracedOptimizer(
            self._submission, self._transformation, programs, self._view, self._context()
        )

    def close(self) -> None:
        self.batches.close()

    def compile(self) -> None:
        """Makes the first weights and every program, so that no later call compiles."""
        self.optimizer = Optimizer(self._traced, self._programs)
        self._gradient = self._programs.gradient(self.batch_size, self._setting, self._source)
        self.params, self.model_state = self._programs.init(self._seed)
        self.optimizer_state = self.optimizer.init(*self.params)
        self._gradients = zeros_like(self.params)
        if self.optimizer.averages_weights and self.model_state:
            jax.block_until_ready(self._refit(self.params))

    def advance(self) -> None:
        """Queues one step, and does not wait for it."""
        self._source = self.batches.next()
        self._gradients, self.model_state, self._device_step, self.loss = self._gradient(
            self._gradients,
            self.model_state,
            self._device_step,
            self.params,
            self._setting,
            self._source,
        )
        context = jax.tree.leaves(self._context()) if self._submission.extra_args else ()
        after = self.optimizer.update_at(self.step)(
            *self.params, *self.optimizer_state, *self._gradients, *context
        )
        count = len(self.params)
        self.params, self.optimizer_state = after[:count], after[count:]
        self.step += 1

    def evaluation_weights(self) -> tuple[Leaves, Leaves]:
        """The parameters to evaluate, and a model state that fits them. Training is untouched."""
        if not self.optimizer.averages_weights:
            return self.params, self.model_state
        params = self.optimizer.eval_params(self.step, self.optimizer_state, self.params)
        return params, self._refit(params) if self.model_state else self.model_state

    @property
    def arrays(self) -> dict[str, Leaves]:
        return {
            "params": self.params,
            "model_state": self.model_state,
            "optimizer_state": self.optimizer_state,
        }

    def stored_arrays(self) -> dict[str, Leaves]:
        """With the parameters unpacked, so that checkpoints do not depend on the packing."""
        params = self._programs.packing.unpack(jax.device_get(self.params))
        return self.arrays | {"params": jax.tree.leaves(params)}

    def shapes_at(self, step: int) -> dict[str, list[Any]]:
        return {
            "params": jax.tree.leaves(self._programs.param_shapes),
            "model_state": self.model_state,
            "optimizer_state": self.optimizer.state_shapes(step),
        }

    def restore(self, step: int, arrays: dict[str, Leaves], data_position: Any) -> None:
        self.step, self._device_step = step, jax.device_put(np.int32(step))
        self.params = jax.jit(self._programs.packing.pack)(arrays["params"])
        self.model_state = arrays["model_state"]
        self.optimizer_state = arrays["optimizer_state"]
        self.batches.seek(data_position)

    def _context(self) -> StepContext | None:
        if not self._submission.extra_args:
            return None
        return StepContext(
            self.loss, self._device_step, self.model_state, self._setting, self._source
        )

    def _refit(self, params: Leaves) -> Leaves:
        setting = self._setting._replace(dropout_rate=None)

        def state_after(state: Leaves, step: int) -> Leaves:
            return self._programs.state_after(
                params, state, np.int32(step), setting, self._source, batch_size=self.batch_size
            )

        return refit_statistics(state_after, self.model_state, self.step)
