"""Reads an image set that tensorflow-datasets has prepared, with no TensorFlow and no network."""

import os
from pathlib import Path
from types import ModuleType

import numpy as np


def offline_tfds() -> ModuleType:
    """Imports tensorflow-datasets, which takes seconds, and turns off its remote look-ups."""
    os.environ["NO_GCE_CHECK"] = "true"
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    # The index of community data sets ignores the flag above.
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def read_images(name: str, split: str, data_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """The images (uint8, channels last, all of one size) and labels of a split, in stored order.

    `split` may be a slice, such as "train[:1000]". The set must be in array_record format.
    """
    source = offline_tfds().data_source(name, split=split, data_dir=data_dir, download=False)
    examples = list(source)
    images = np.stack([example["image"] for example in examples])
    return images, np.array([example["label"] for example in examples], np.int32)
