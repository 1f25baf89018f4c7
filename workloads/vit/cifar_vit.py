"""A vision transformer of 2.7 million parameters classifies CIFAR-10."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from algoperf_like._workloads.classifier import cifar, image_set
from algoperf_like._workloads.shared import loading
from algoperf_like._workloads.vit import imagenet_vit

model = imagenet_vit.model
data_set = image_set.data_set
load_data = image_set.load_data
loss = image_set.loss
evaluate = image_set.evaluate
metrics = image_set.metrics


def config() -> ConfigDict:
    config, network = cifar.config(), imagenet_vit.config().model
    network.update({key: config.model[key] for key in ("classes", "pixel_mean", "pixel_std")})
    network.update(patch_size=4, width=192, depth=6, heads=3, mlp_width=768)
    config.model = network
    config.update(shift=4, batch_size=256, step_budget=7000)  # 40 epochs
    del config.architecture
    return config


def train_iterator(
    config: ConfigDict, seed: int, batch_size: int, rows: slice
) -> loading.StepIterator:
    """The host only draws each image's move. Making the moves would take longer than a step."""
    train = image_set.read_split(config, "train")
    if not isinstance(train, dict):  # enlarged images are streamed, and moved as they are decoded
        return image_set.train_iterator(config, seed, batch_size, rows)
    draw = partial(_with_moves, config)
    return loading.array_iterator(train, draw, seed=seed, batch_size=batch_size, rows=rows)


def example_batch(config: ConfigDict, batch_size: int) -> dict[str, np.ndarray]:
    batch = image_set.example_batch(config, batch_size)
    return _with_moves(config, batch, np.random.default_rng(0))


def augment_on_device(config: ConfigDict, batch: dict, key: jax.Array) -> dict[str, jax.Array]:
    """Shifts each image over black, and mirrors it, as its row of `moves` says."""

    def moved(image: jax.Array, move: jax.Array) -> jax.Array:
        padded = jnp.pad(image, [(config.shift, config.shift)] * 2 + [(0, 0)])
        window = jax.lax.dynamic_slice(padded, (move[0], move[1], 0), image.shape)
        return jnp.where(move[2], window[:, ::-1], window)

    if "moves" not in batch:
        return batch
    return {"inputs": jax.vmap(moved)(batch["inputs"], batch["moves"]), "targets": batch["targets"]}


def _with_moves(config: ConfigDict, batch: dict, generator: np.random.Generator) -> dict:
    count = len(batch["targets"])
    top, left = generator.integers(2 * config.shift + 1, size=(2, count))
    mirrored = (generator.random(count) < 0.5) & config.flip
    return batch | {"moves": np.stack([top, left, mirrored], axis=1, dtype=np.int32)}
