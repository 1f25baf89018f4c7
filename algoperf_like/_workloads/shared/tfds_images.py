"""Reads an image set that tensorflow-datasets has prepared, with no TensorFlow and no network."""

import re
from pathlib import Path

import numpy as np

from algoperf_like._core.data.tfds_records import decoded
from algoperf_like._core.errors import InputError


def read_images(name: str, split: str, data_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """The images (uint8, channels last, all of one size) and labels of a split, in stored order.

    `split` may be a slice, such as "train[:1000]". A name with no version takes the latest there.
    """
    base, _, version = name.partition(":")
    found = [
        path.parent for path in Path(data_dir, base).glob(f"{version or '*.*.*'}/features.json")
    ]
    if not (versions := [path for path in found if re.fullmatch(r"[\d.]+", path.name)]):
        raise InputError(f"{name} is not prepared in {data_dir}")
    examples = list(decoded(max(versions, key=lambda p: [*map(int, p.name.split("."))]), split))
    images = np.stack([example["image"] for example in examples])
    return images, np.array([example["label"] for example in examples], np.int32)
