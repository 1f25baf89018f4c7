"""The input pipeline of the workloads that classify ImageNet."""

import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from algoperf_like._workloads.shared import images, loading
from algoperf_like._workloads.shared.imagenet_files import data_set
from algoperf_like._workloads.shared.randaugment import randaugment

PIXEL_MEAN = (0.485 * 255, 0.456 * 255, 0.406 * 255)
PIXEL_STD = (0.229 * 255, 0.224 * 255, 0.225 * 255)
_CENTRAL_SHARE = 224 / 256


def base_config(**settings: Any) -> ConfigDict:
    return ConfigDict(
        {
            "metric": "accuracy",
            "higher_is_better": True,
            "loss_type": "softmax_cross_entropy",
            "batch_size": 1024,
            "image_size": 224,
            "randaugment": False,
            "mixup_alpha": 0.0,
            # A count of 0 leaves a split out.
            "examples": {"train": 1_281_167, "validation": 50_000, "test": 10_000},
            "imagenet_v2_data_dir": "",  # if not --data_dir
            "loader_workers": 0,
            **settings,
        }
    )


def load_data(config: ConfigDict) -> dict[str, loading.LazySplit]:
    imagenet = data_set(config)
    folder = imagenet.check(config.data_dir)
    sources: dict[str, loading.Source] = {
        "validation": images.labelled_images(folder, "validation")
    }
    if count := config.get("eval_train_examples"):  # stored in a random order
        sources["eval_train"] = loading.section(images.labelled_images(folder, "train"), 0, count)
    for test_set in imagenet.needs:
        sources["test"] = images.labelled_images(test_set.locate(config.data_dir), "test")
    transform = functools.partial(evaluation_example, config.image_size)
    workers = loading.workers(config)
    return {name: loading.LazySplit(source, transform, workers) for name, source in sources.items()}


def train_iterator(
    config: ConfigDict, seed: int, batch_size: int, rows: slice
) -> loading.StepIterator:
    alpha = config.mixup_alpha
    return loading.train_iterator(
        images.labelled_images(data_set(config).check(config.data_dir), "train"),
        functools.partial(training_example, config.image_size, config.randaugment),
        seed=seed,
        batch_size=batch_size,
        rows=rows,
        workers=loading.workers(config),
        finish=functools.partial(images.with_mixup_weight, alpha) if alpha else None,
        processes=True,  # the published step rate takes about 20 cores
    )


def augment_on_device(config: ConfigDict, batch: dict[str, Any], key: jax.Array) -> dict[str, Any]:
    """Mixup makes floats of the pixels, which would take four times the bytes to send."""
    return images.mixup(batch, config.model.classes) if config.mixup_alpha else batch


def evaluation_example(size: int, example: tuple[np.ndarray, int]) -> dict[str, Any]:
    image, label = example
    box = images.central_box(image, _CENTRAL_SHARE)
    return {"inputs": images.resize(images.crop(image, box), size), "targets": np.int32(label)}


def training_example(
    size: int, augment: bool, example: tuple[np.ndarray, int], generator: np.random.Generator
) -> dict[str, Any]:
    image, label = example
    box = images.random_box(image.shape[0], image.shape[1], generator)
    image = images.crop(image, box or images.central_box(image, _CENTRAL_SHARE))
    image = images.resize(image, size)
    if generator.random() < 0.5:
        image = image[:, ::-1]
    if augment:
        image = randaugment(image, generator)
    return {"inputs": image, "targets": np.int32(label)}


def example_batch(config: ConfigDict, batch_size: int) -> dict[str, np.ndarray]:
    generator, size, classes = np.random.default_rng(0), config.image_size, config.model.classes
    batch: dict[str, Any] = {
        "inputs": generator.integers(256, size=(batch_size, size, size, 3), dtype=np.uint8),
        "targets": generator.integers(classes, size=batch_size, dtype=np.int32),
    }
    if config.mixup_alpha:
        return images.with_mixup_weight(config.mixup_alpha, batch, generator)
    return batch
