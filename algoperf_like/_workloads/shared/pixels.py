"""Standardises pixels inside a model, so that batches travel as bytes: a quarter of the size."""

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict


class Standardise(nnx.Module):
    """By `config.pixel_mean` and `config.pixel_std`, for all channels or for each."""

    def __init__(self, config: ConfigDict) -> None:
        self.mean, self.std = tuple(config.pixel_mean), tuple(config.pixel_std)

    def __call__(self, images: jax.Array) -> jax.Array:
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return (images.astype(np.float32) - mean) / std
