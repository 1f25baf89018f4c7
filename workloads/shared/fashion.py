"""The data of the two mini workloads that classify Fashion-MNIST."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from algoperf_like._workloads.shared.arrays import load_arrays

# Of the official training images, on the scale of 0 to 255.
_PIXEL_MEAN, _PIXEL_STD = 72.94, 90.02


def load_data(config: ConfigDict) -> dict[str, Any]:
    """Standardised images, with `config.held_out_examples` at most in validation and in test."""
    arrays = load_arrays("fashion_mnist")
    held_out = config.held_out_examples
    return {
        split: {
            "inputs": (arrays[f"{split}_images"][:n].astype(np.float32) - _PIXEL_MEAN) / _PIXEL_STD,
            "targets": arrays[f"{split}_labels"][:n].astype(np.int32),
        }
        for split, n in {"train": None, "validation": held_out, "test": held_out}.items()
    }


def trivial_metric(config: ConfigDict, data: dict[str, Any]) -> float:
    """The validation accuracy of always naming the training set's commonest class."""
    commonest = np.bincount(data["train"]["targets"]).argmax()
    return float(np.mean(data["validation"]["targets"] == commonest))


def model_changes(variants: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A full-size twin's variants, without the batch sizes that suit only its own size."""
    return {
        name: {key: value for key, value in changes.items() if key.startswith("model.")}
        for name, changes in variants.items()
    }
