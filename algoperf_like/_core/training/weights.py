"""The weights that a trial ended with, as NumPy's .npz, by the names of the model's tree."""

import io
import zipfile
from pathlib import Path

import jax
import numpy as np

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import FORMAT_VERSION, write_atomically
from algoperf_like._core.records.trial import WEIGHTS_FILE
from algoperf_like._core.training.devices import from_host, to_host
from algoperf_like._core.training.network import Tree, leaf_names
from algoperf_like._core.training.objective import Leaves
from algoperf_like._core.training.programs import Programs


def save_weights(folder: Path, programs: Programs, params: Leaves, state: Leaves) -> None:
    leaves = [*jax.tree.leaves(programs.to_tree(params)), *map(to_host, state)]
    if programs.devices.hosts.leads:
        arrays = dict(zip(leaf_names(_shapes(programs)), leaves, strict=True))
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)
        write_atomically(folder / WEIGHTS_FILE, content.getvalue())


def load_weights(folder: Path, programs: Programs) -> tuple[Tree, Tree]:
    """The parameters and the model's state."""
    path, shapes = folder / WEIGHTS_FILE, _shapes(programs)
    leaves = []
    try:
        with np.load(path, allow_pickle=False) as stored:
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} has a newer format. Upgrade algoperf-like")
            for name, like in zip(leaf_names(shapes), jax.tree.leaves(shapes), strict=True):
                leaf = from_host(stored[name], like)
                if leaf.shape != like.shape:
                    raise InputError(f"{path}: {name} is {leaf.shape}, the model's {like.shape}")
                leaves.append(leaf)
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} holds no weights of this model: {error}") from None
    tree = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
    return tree["params"], tree["state"]


def _shapes(programs: Programs) -> Tree:
    return {"params": programs.param_shapes, "state": programs.state_shapes}
