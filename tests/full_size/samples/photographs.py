"""Real photographs from scikit-image and scikit-learn, and the archives that hold samples."""

import functools
import io
import tarfile
from importlib import resources

from PIL import Image

_FILES = {
    "skimage": ["data/astronaut.png", "data/coffee.png", "data/rocket.jpg", "data/chelsea.png"],
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
}


@functools.cache
def photographs():
    paths = [resources.files(package) / name for package in _FILES for name in _FILES[package]]
    return [Image.open(io.BytesIO(path.read_bytes())).convert("RGB") for path in paths]


def view(number, size):
    """One of many different parts of photograph `number` modulo 6, at `size`."""
    which, margin = number % len(photographs()), number // len(photographs()) % 97
    photograph = photographs()[which]
    return photograph.resize(size, box=(margin, margin // 2, *photograph.size))


def tar(files, mode="w"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()
