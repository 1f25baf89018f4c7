"""CIFAR-10's binary archive. Each of six photographs is a class."""

import numpy as np

from algoperf_like._workloads.classifier.sources import CIFAR_ARCHIVE
from tests.full_size.samples.mnist import SPLITS
from tests.full_size.samples.photographs import tar, view

SMALL_MODEL = {
    "batch_size": 8,
    "model.stem_width": 4,
    "model.width": 4,
    "model.stage_depths": (1,),
}


def write_archive(raw, scale=1):
    """Returns the count of each split."""

    def batch(numbers):
        planes = (np.asarray(view(n, (32, 32))).transpose(2, 0, 1) for n in numbers)
        return b"".join(bytes([n % 6]) + p.tobytes() for n, p in zip(numbers, planes, strict=True))

    size = 8 * scale
    files = {f"data_batch_{i + 1}.bin": batch(range(i * size, (i + 1) * size)) for i in range(5)}
    files |= {"test_batch.bin": batch(range(7)), "readme.html": b"<html>"}
    inside = {f"cifar-10-batches-bin/{name}": content for name, content in files.items()}
    (raw / CIFAR_ARCHIVE.name).write_bytes(tar(inside, "w:gz"))
    return {"examples.train": 5 * size, "examples.test": 7}


def write_raw(raw, scale=1):
    return write_archive(raw, scale) | SPLITS
