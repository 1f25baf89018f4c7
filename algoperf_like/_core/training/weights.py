"""The weights that a trial ended with, as NumPy's .npz, by the names of the model's tree."""

from pathlib import Path

import jax

from algoperf_like._core.records.arrays import read_arrays, write_arrays
from algoperf_like._core.records.trial import WEIGHTS_FILE
from algoperf_like._core.training.devices import from_host, host_zeros, to_host
from algoperf_like._core.training.network import Tree, leaf_names
from algoperf_like._core.training.objective import Leaves
from algoperf_like._core.training.programs import Programs


def save_weights(folder: Path, programs: Programs, params: Leaves, state: Leaves) -> None:
    leaves = [*jax.tree.leaves(programs.to_tree(params)), *map(to_host, state)]
    if programs.devices.hosts.leads:
        arrays = dict(zip(leaf_names(_shapes(programs)), leaves, strict=True))
        write_arrays(folder / WEIGHTS_FILE, arrays)


def load_weights(folder: Path, programs: Programs) -> tuple[Tree, Tree]:
    """The parameters and the model's state."""
    shapes = _shapes(programs)
    wanted = dict(zip(leaf_names(shapes), jax.tree.leaves(shapes), strict=True))
    stored = read_arrays(folder / WEIGHTS_FILE, jax.tree.map(host_zeros, wanted))
    leaves = [from_host(stored[name], like) for name, like in wanted.items()]
    tree = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
    return tree["params"], tree["state"]


def _shapes(programs: Programs) -> Tree:
    return {"params": programs.param_shapes, "state": programs.state_shapes}
