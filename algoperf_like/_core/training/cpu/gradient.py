"""Applies the rules to a loss before it is differentiated, and to its gradient afterwards."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
from jax.extend import core

from algoperf_like._core.training.cpu import convolutions, ctc, products, random_bits, storing
from algoperf_like._core.training.objective import Objective
from algoperf_like._core.training.rewriting import changed, rewritten

# XLA's option for every program that holds such a gradient. That pass runs before XLA fuses.
KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}


class CpuObjective(Objective):
    """The same loss and gradient, to rounding error. Its loss has no forward-mode derivative.

    A model that the rules cannot trace keeps the plain program. Such is one with a `shard_map`, or
    with a derivative of its own that closes over an array of the pass.
    """

    def summed_loss(self, *arguments: Any, **options: Any) -> Any:
        plain = super().summed_loss
        return faster_loss(lambda: plain(*arguments, **options))

    def loss_and_gradient(self, *arguments: Any) -> Any:  # type: ignore[override]
        plain = super().loss_and_gradient
        with suppress(Exception):  # a fault of the model's own is raised again below
            return faster_gradient(lambda: plain(*arguments))
        parts = self._workload, self._network, self._devices, self._numerics
        return Objective(*parts).loss_and_gradient(*arguments)

    def gradient(self, *arguments: Any, batch_size: int) -> Any:  # type: ignore[override]
        return self.loss_and_gradient(*arguments, batch_size)[1]


def faster_loss(compute: Callable[[], Any]) -> Any:
    """The result of `compute`, with the operations replaced that have a faster derivative."""
    return _run(compute, lambda traced: rewritten(traced, _rule_for_a_loss))


def faster_gradient(compute: Callable[[], Any]) -> Any:
    """The result of `compute`, by a program that XLA runs faster."""

    def change(traced: Any) -> Any:
        return rewritten(changed(traced, storing.computed_once), _rule_for_a_gradient)

    return _run(compute, change)


def _rule_for_a_loss(equation: Any) -> Callable[..., Any] | None:
    """The first that applies."""
    return convolutions.by_patches(equation) or ctc.forward_backward(equation)


def _rule_for_a_gradient(equation: Any) -> Callable[..., Any] | None:
    """The first that applies."""
    return (
        products.as_matrices(equation)
        or products.sums_as_products(equation)
        or random_bits.in_one_pass(equation)
    )


def _run(compute: Callable[[], Any], change: Callable[[Any], Any]) -> Any:
    """Traces `compute`, and runs the changed program in its place."""
    traced, result = jax.make_jaxpr(compute, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(result), core.jaxpr_as_fun(change(traced))())
