"""A trial's programs for devices that are not there, and the memory that they would take."""

import math
from contextlib import closing
from dataclasses import dataclass

import jax

from algoperf_like._core.contracts.submission import Submission
from algoperf_like._core.contracts.workload import WorkloadRef
from algoperf_like._core.records.experiment import Rules
from algoperf_like._core.training.absent_devices import AbsentDevices, Program
from algoperf_like._core.training.batches import PREFETCHED
from algoperf_like._core.training.clock import Clock
from algoperf_like._core.training.devices import sharding_of
from algoperf_like._core.training.learner import Learner
from algoperf_like._core.training.lifting import Compiler
from algoperf_like._core.training.network import Tree
from algoperf_like._core.training.objective import Numerics
from algoperf_like._core.training.programs import Programs
from algoperf_like._core.training.without_data import WithoutData
from algoperf_like._tuning.search_space import Point

# Beside those read ahead: the first, which is kept as an example, and those of two queued steps.
_TRAINING_BATCHES = PREFETCHED + 3
_EVALUATION_BATCHES = 3


@dataclass(frozen=True)
class Memory:
    """Bytes on each device. The first four stay through a trial, and the others take turns."""

    weights: int  # with the model's state
    gradients: int
    optimizer_state: int
    batches: int
    gradient_temporaries: int
    update_temporaries: int
    evaluation_temporaries: int  # with its batches, and any averaged weights

    @property
    def resident(self) -> int:
        return self.weights + self.gradients + self.optimizer_state + self.batches

    @property
    def training(self) -> int:
        return self.resident + max(self.gradient_temporaries, self.update_temporaries)

    @property
    def evaluation(self) -> int:
        return self.resident + self.evaluation_temporaries

    @property
    def peak(self) -> int:
        return max(self.training, self.evaluation)


class CompileOnly:
    """A workload on absent devices. Its gradient and its evaluation serve every submission."""

    def __init__(self, ref: WorkloadRef, rules: Rules, chip: str, count: int = 1) -> None:
        self.rules, self.devices = rules, AbsentDevices(chip, count)
        numerics = Numerics(rules.precision, rules.accumulation_steps, rules.matmul_precision)
        with jax.default_matmul_precision(rules.matmul_precision):
            self.programs = Programs(WithoutData(ref), devices=self.devices, numerics=numerics)
            _ = self.programs.evaluator
        (self.evaluation,) = self.devices.programs


class TrialPrograms:
    """What a trial's own Learner builds for a submission at one point, lowered."""

    def __init__(self, workload: CompileOnly, submission: Submission, point: Point) -> None:
        self._programs = programs = workload.programs
        programs.compiler = Compiler(programs.devices)  # whose cache would hide a program from us
        workload.devices.programs.clear()
        with (
            jax.default_matmul_precision(workload.rules.matmul_precision),
            closing(Learner(programs, submission, point, workload.rules)) as learner,
        ):
            learner.trace(0, Clock())
            self._optimizer, self.gradient = learner.compile_step()
        self.batch, self.evaluation = learner.batches.example, workload.evaluation
        self.init, *self.updates = (p for p in workload.devices.programs if p is not self.gradient)

    def memory(self) -> Memory:
        """Compiles them all."""
        programs, optimizer = self._programs, self._optimizer
        params = _bytes_a_device(programs.param_buffers)
        states = map(optimizer.state_shapes, range(optimizer.settled_at + 1))
        evaluated = self.evaluation.compiled.memory_analysis().argument_size_in_bytes
        weights = params + _bytes_a_device(programs.state_buffers)
        return Memory(
            weights=weights,
            gradients=params,
            optimizer_state=max(map(_bytes_a_device, states)),
            batches=_bytes_a_device(self.batch) * (_TRAINING_BATCHES if programs.streams else 1),
            gradient_temporaries=_beyond_arguments(self.gradient),
            update_temporaries=max(
                self.init.compiled.memory_analysis().temp_size_in_bytes,  # its result is the state
                *map(_beyond_arguments, self.updates),
            ),
            evaluation_temporaries=_beyond_arguments(self.evaluation)
            + _EVALUATION_BATCHES * max(evaluated - weights, 0)
            + params * optimizer.averages_weights,
        )


def _beyond_arguments(program: Program) -> int:
    """Its temporaries, and those of its results that take no argument's place."""
    sizes = program.compiled.memory_analysis()
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes


def _bytes_a_device(tree: Tree) -> int:
    total = 0
    for leaf in jax.tree.leaves(tree):
        sharding = sharding_of(leaf)
        shape = sharding.shard_shape(leaf.shape) if sharding else leaf.shape
        total += math.prod(shape) * leaf.dtype.itemsize
    return total
