"""Reads an image set that tensorflow-datasets has prepared, with no TensorFlow and no network."""

from pathlib import Path

import numpy as np

from algoperf_like.data.tfds import offline_tfds


def read_images(name: str, split: str, data_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """The images (uint8, channels last, all of one size) and labels of a split, in stored order.

    `split` may be a slice, such as "train[:1000]". The set must be in array_record format.
    """
    source = offline_tfds().data_source(name, split=split, data_dir=data_dir, download=False)
    examples = list(source)
    images = np.stack([example["image"] for example in examples])
    return images, np.array([example["label"] for example in examples], np.int32)
