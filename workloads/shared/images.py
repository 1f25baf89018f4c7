"""Decodes, crops, resizes and mixes images. An image is uint8, with its channels last."""

import io
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image
from scipy import sparse

from algoperf_like.toolkit import Records, stored_fields

Box = tuple[int, int, int, int]  # top, left, height, width

_CROP_ATTEMPTS = 10
_ASPECT_RATIOS = (3 / 4, 4 / 3)
_LEAST_AREA, _LEAST_COVERAGE = 0.08, 0.1


def labelled_images(
    folder: Path, split: str, channels: int = 3, keys: tuple[str, str] = ("image", "label")
) -> Records:
    """The (image, label) pairs of a split that tensorflow-datasets has prepared."""

    def parse(record: bytes) -> tuple[np.ndarray, int]:
        fields = stored_fields(record)
        if missing := [key for key in keys if key not in fields]:
            raise ValueError(f"its features are {', '.join(sorted(fields))}, not {missing[0]}")
        return decode(fields[keys[0]][0], channels), fields[keys[1]][0]

    return Records(folder, split, parse)


def decode(content: bytes, channels: int = 3) -> np.ndarray:
    """A JPEG or PNG file in any colour mode, as grey levels or RGB."""
    mode = "L" if channels == 1 else "RGB"
    image = Image.open(io.BytesIO(content))
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def crop(image: np.ndarray, box: Box) -> np.ndarray:
    top, left, height, width = box
    return image[top : top + height, left : left + width]


def central_box(image: np.ndarray, share: float) -> Box:
    """A square with that share of the shorter side."""
    height, width, _ = image.shape
    side = max(int(share * min(height, width)), 1)
    return (height - side + 1) // 2, (width - side + 1) // 2, side, side


def random_box(height: int, width: int, generator: np.random.Generator) -> Box | None:
    """Inception's crop as TensorFlow draws it, or None where that leaves the whole image.

    The height is uniform, where torchvision's area is, so small crops are commoner here.
    """
    area = height * width
    for _ in range(_CROP_ATTEMPTS):
        ratio = generator.uniform(*_ASPECT_RATIOS)
        tallest = min(height, math.ceil((width + 0.5) / ratio) - 1)
        shortest = min(round(math.sqrt(_LEAST_AREA * area / ratio)), tallest)
        rows = int(generator.integers(shortest, tallest + 1))
        columns = min(round(rows * ratio), width)
        if rows * columns >= _LEAST_COVERAGE * area:
            top, left = generator.integers([max(height - rows, 1), max(width - columns, 1)])
            return None if rows * columns == area else (int(top), int(left), rows, columns)
    return None


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """To a square, bicubic and with no antialiasing, as AlgoPerf does. Pillow always smooths."""
    height, width, channels = image.shape
    rows = _interpolation(height, size) @ image.astype(np.float32).reshape(height, -1)
    columns = _interpolation(width, size) @ rows.T.reshape(width, -1)
    pixels = np.rint(columns.clip(0, 255, out=columns), out=columns).astype(np.uint8)
    return np.ascontiguousarray(pixels.reshape(size, channels, size).transpose(2, 0, 1))


def _interpolation(old: int, new: int) -> sparse.csr_array:
    """Keys' cubic kernel. At an edge, the weights of the pixels that exist are rescaled."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(np.int32) + np.arange(-1, 3, dtype=np.int32)
    d = np.abs(taps - centres)
    weights = np.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, ((-0.5 * d + 2.5) * d - 4) * d + 2)
    weights *= (taps >= 0) & (taps < old)
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(0, taps.size + 1, 4, dtype=np.int32)
    entries = weights.astype(np.float32).ravel(), taps.clip(0, old - 1).ravel(), starts
    return sparse.csr_array(entries, shape=(new, old))


def shift_and_flip(
    images: np.ndarray, generator: np.random.Generator, shift: int, flip: bool
) -> np.ndarray:
    """Moves each image of a batch by up to `shift` pixels over black, and mirrors half of them."""
    count, height, width, _ = images.shape
    padded = np.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), axis=(1, 2))
    top, left = generator.integers(2 * shift + 1, size=(2, count))
    moved = np.moveaxis(windows, 3, -1)[np.arange(count), top, left]
    if flip:
        mirrored = generator.random(count) < 0.5
        moved[mirrored] = moved[mirrored, :, ::-1]
    return moved


def with_mixup_weight(
    alpha: float, rows: dict[str, np.ndarray], generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Gives every row the batch's one Beta(alpha, alpha) weight.

    The host draws it, since JAX's sampler is a loop whose every round makes a GPU wait.
    """
    weight = generator.beta(alpha, alpha)
    return rows | {"mixup_weight": np.full(len(rows["targets"]), weight, np.float32)}


def mixup(batch: dict[str, jax.Array], classes: int) -> dict[str, jax.Array]:
    """Blends each row with the one before it, and the first with the last."""

    def blended(rows: jax.Array) -> jax.Array:
        weight = batch["mixup_weight"].reshape(-1, *[1] * (rows.ndim - 1))
        return weight * rows + (1 - weight) * jnp.roll(rows, 1, axis=0)

    targets = jax.nn.one_hot(batch["targets"], classes)
    return {"inputs": blended(batch["inputs"]), "targets": blended(targets)}
