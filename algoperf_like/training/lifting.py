"""Compiles a function once for all values of the numbers that it closes over.

A submission builds its optimizer from plain Python numbers, which JAX writes into the program as
literals, so every trial would be a new program. Here the function is traced as it is, its scalar
literals become arguments, and the executable is cached under the structure that remains.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

_CACHED_PROGRAMS = 48
# These say how to differentiate a call, not what it computes, and are new objects in every trace.
_DERIVATIVE_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"})

FlatFunction = Callable[..., list[jax.Array]]


class Compiler:
    def __init__(self, lift: bool = True) -> None:
        self._lift = lift
        self._programs: OrderedDict[Hashable, Any] = OrderedDict()

    def compile(self, traced: core.ClosedJaxpr, donated: int = 0) -> FlatFunction:
        """A function of the jaxpr's inputs that consumes the first `donated` of them."""
        if self._lift:
            try:
                jaxpr, literals = _lift_literals(traced.jaxpr)
                key = (donated, _structure(jaxpr))
                hash(key)
            except (AttributeError, TypeError):
                pass  # an unhashable parameter, or a JAX whose internals have moved
            else:
                return self._cached(key, traced, jaxpr, literals, donated)
        program = _compile(traced, traced.jaxpr, [], donated)
        return _with_constants(program, traced.consts)

    def _cached(
        self,
        key: Hashable,
        traced: core.ClosedJaxpr,
        jaxpr: core.Jaxpr,
        literals: list[np.ndarray],
        donated: int,
    ) -> FlatFunction:
        if key not in self._programs:
            self._programs[key] = _compile(traced, jaxpr, literals, donated)
            if len(self._programs) > _CACHED_PROGRAMS:
                self._programs.popitem(last=False)
        self._programs.move_to_end(key)
        return _with_constants(self._programs[key], [*traced.consts, *literals])


def uses_primitive(jaxpr: core.Jaxpr, names: set[str]) -> bool:
    return any(
        equation.primitive.name in names
        or any(uses_primitive(inner, names) for inner in core.jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )


def _with_constants(program: Any, constants: Sequence[Any]) -> FlatFunction:
    on_device = jax.device_put(list(constants))
    return lambda *inputs: program(*inputs, *on_device)


def _compile(
    traced: core.ClosedJaxpr, jaxpr: core.Jaxpr, literals: list[np.ndarray], donated: int
) -> Any:
    inputs_end = len(traced.in_avals)
    constants_end = inputs_end + len(traced.consts)

    def run(*arguments: jax.Array) -> list[jax.Array]:
        scalars = [vector[i] for vector in arguments[constants_end:] for i in range(len(vector))]
        constants = arguments[inputs_end:constants_end]
        return jax.core.eval_jaxpr(jaxpr, constants, *arguments[:inputs_end], *scalars)

    shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in traced.in_avals]
    jitted = jax.jit(run, donate_argnums=range(donated))
    return jitted.lower(*shapes, *traced.consts, *literals).compile()


def _lift_literals(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, list[np.ndarray]]:
    """The jaxpr with further inputs for its literals, and their values: a vector per type."""
    lifted: dict[np.dtype, list[tuple[core.Var, Any]]] = defaultdict(list)

    def lift(atom: Any) -> Any:
        if not isinstance(atom, core.Literal):
            return atom
        aval: Any = atom.aval
        if aval.shape or aval.dtype not in (np.float32, np.int32):
            return atom
        lifted[aval.dtype].append((core.Var(aval), atom.val))
        return lifted[aval.dtype][-1][0]

    def raises_an_array(equation: Any) -> bool:
        return equation.primitive.name == "pow" and equation.invars[0].aval.shape != ()

    # XLA turns x ** 0.5 and the like into far cheaper operations, if it can see the exponent.
    equations = [
        equation
        if raises_an_array(equation)
        else equation.replace(invars=[lift(atom) for atom in equation.invars])
        for equation in jaxpr.eqns
    ]
    outputs = [lift(atom) for atom in jaxpr.outvars]
    inputs = [*jaxpr.invars, *(var for pairs in lifted.values() for var, _ in pairs)]
    values = [np.array([value for _, value in pairs], dtype) for dtype, pairs in lifted.items()]
    debug_info = jaxpr.debug_info.with_unknown_names()
    return jaxpr.replace(
        invars=inputs, eqns=equations, outvars=outputs, debug_info=debug_info
    ), values


def _structure(value: Any) -> Hashable:
    """Equal only for jaxprs that compute the same.

    The jaxpr's text would not do: it leaves out arrays, and shows a callback by its name alone.
    """
    if isinstance(value, core.ClosedJaxpr):
        return _structure(value.jaxpr), tuple(map(_array_key, value.consts))
    if isinstance(value, tuple | list):
        return tuple(map(_structure, value))
    if not isinstance(value, core.Jaxpr):
        return type(value).__name__, value
    numbers: dict[core.Var, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return atom.aval, _array_key(atom.val)
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def parameters(equation: core.JaxprEqn) -> Hashable:
        items = sorted(equation.params.items())
        return tuple((key, _structure(v)) for key, v in items if key not in _DERIVATIVE_RULES)

    return (
        tuple(map(name, value.constvars)),
        tuple(map(name, value.invars)),
        tuple(
            (e.primitive, tuple(map(name, e.invars)), tuple(map(name, e.outvars)), parameters(e))
            for e in value.eqns
        ),
        tuple(map(name, value.outvars)),
    )


def _array_key(value: Any) -> Hashable:
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()
