"""A workload's Flax model, NNX or Linen, as pure functions of plain trees."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from flax import linen, nnx

from algoperf_like._core.errors import InputError
from algoperf_like._core.mode import Mode
from algoperf_like._core.workload import Workload

Tree = Any
_ATTENTION_KINDS = {
    "query": "attention_q",
    "key": "attention_k",
    "value": "attention_v",
    "out": "attention_out",
}


def init_key(seed: int | jax.Array) -> jax.Array:
    """Not threefry, which would spend seconds compiling a copy of itself for each layer."""
    return jax.random.key(seed, impl="unsafe_rbg")


def _split(model: nnx.Module) -> Any:
    """The graph, the parameters, and the rest of the state."""
    return nnx.split(model, nnx.Param, ...)


class NnxNetwork:
    def __init__(self, workload: Workload, abstract: nnx.Module) -> None:
        self._workload = workload
        self._graph, *self._states = _split(abstract)
        self.shapes: Tree = tuple(map(nnx.to_pure_dict, self._states))

    def init(self, key: jax.Array) -> tuple[Tree, Tree]:
        """The parameters, and the rest of the model's state."""
        _, params, state = _split(self._workload.call("model", nnx.Rngs(key)))
        return nnx.to_pure_dict(params), nnx.to_pure_dict(state)

    def bind(self, params: Tree, state: Tree) -> nnx.Module:
        states = [
            jax.tree.unflatten(jax.tree.structure(template), jax.tree.leaves(values))
            for template, values in zip(self._states, (params, state), strict=True)
        ]
        return nnx.merge(self._graph, *states)

    def apply(self, params: Tree, state: Tree, inputs: Tree, mode: Mode) -> tuple[Tree, Tree]:
        """The outputs, and the state after the pass."""
        model: Any = self.bind(params, state)
        outputs = model(inputs, mode)
        return outputs, nnx.to_pure_dict(_split(model)[2])


class LinenNetwork:
    def __init__(self, module: linen.Module, example_inputs: Tree) -> None:
        self._module = module
        self._example_inputs = example_inputs
        self.shapes: Tree = jax.eval_shape(lambda: self.init(init_key(0)))

    def init(self, key: jax.Array) -> tuple[Tree, Tree]:
        variables = dict(self._module.init(key, self._example_inputs, Mode()))
        return variables.pop("params"), variables

    def bind(self, params: Tree, state: Tree) -> linen.Module:
        return self._module.bind({"params": params, **state})

    def apply(self, params: Tree, state: Tree, inputs: Tree, mode: Mode) -> tuple[Tree, Tree]:
        variables = {"params": params, **state}
        rngs = {"dropout": mode.key()} if mode.train else None
        outputs, after = self._module.apply(variables, inputs, mode, mutable=list(state), rngs=rngs)
        return outputs, dict(after)


Network = NnxNetwork | LinenNetwork


def build_network(workload: Workload, example_inputs: Callable[[], Tree]) -> Network:
    """Allocates no weights. Only Linen, which infers its shapes, asks for the example."""
    others = []

    def build() -> nnx.Module | None:
        model = workload.call("model", nnx.Rngs(init_key(0)))
        if isinstance(model, nnx.Module):
            return model
        others.append(model)
        return None

    abstract = nnx.eval_shape(build)
    if abstract is not None:
        return NnxNetwork(workload, abstract)
    if isinstance(others[0], linen.Module):
        return LinenNetwork(others[0], example_inputs())
    raise InputError(
        f"{workload.path}: model must return a Flax module, not {type(others[0]).__name__}"
    )


def count_parameters(params: Tree) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))


def count_bytes(tree: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def leaf_names(tree: Tree) -> list[str]:
    """Such as `blocks/0/query/kernel`."""
    paths = (path for path, _ in jax.tree.leaves_with_path(tree))
    return [jax.tree_util.keystr(path, simple=True, separator="/") for path in paths]


def parameter_kinds(params: Tree) -> Tree:
    """What each parameter is for, read from Flax's usual names."""
    return jax.tree.map_with_path(functools.partial(_kind, params), params)


def _kind(params: Tree, path: tuple[Any, ...], leaf: Any) -> str:
    *owners, name = keys = [entry.key for entry in path]
    siblings = functools.reduce(lambda tree, key: tree[key], keys[:-1], params)
    owner, name = str(owners[-1]).lower() if owners else "", str(name)
    if "scale" in siblings and "kernel" not in siblings and name in ("scale", "bias"):
        return f"norm_{name}"
    if name == "bias":
        return "attention_bias" if owner in _ATTENTION_KINDS else "bias"
    if "embedding" in name:
        return "embedding"
    if owner == "output":
        return "output"
    if owner in _ATTENTION_KINDS:
        return _ATTENTION_KINDS[owner]
    return "conv_weight" if leaf.ndim > 3 or (leaf.ndim == 3 and "conv" in owner) else "weight"
