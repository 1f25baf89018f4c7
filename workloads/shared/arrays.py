"""The arrays that ship in `workloads/data`, each file made by a script in `scripts/make_data`."""

from importlib import resources

import numpy as np


def load_arrays(name: str) -> dict[str, np.ndarray]:
    """Every array of `workloads/data/<name>.npz`."""
    path = resources.files("workloads") / "data" / f"{name}.npz"
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return dict(archive)
