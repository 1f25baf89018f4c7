"""fastMRI's fourfold undersampling: from k-space to the images that the U-Net sees."""

import numpy as np
from scipy import fft

_ACCELERATION = 4
_CENTRE_SHARE = 0.08
_CLIP = 6.0


def column_mask(draws: np.ndarray) -> np.ndarray:
    """Which k-space columns are measured: the central 8%, and a quarter in all on average.

    `draws` has a uniform random number for each column.
    """
    columns = len(draws)
    central = int(_CENTRE_SHARE * columns)
    mask = draws < (columns / _ACCELERATION - central) / (columns - central)
    start = (columns - central + 1) // 2
    mask[start : start + central] = True
    return mask


def to_kspace(images: np.ndarray) -> np.ndarray:
    """The centred, orthonormal Fourier transform of the last two axes."""
    axes = (-2, -1)
    return fft.fftshift(fft.fft2(fft.ifftshift(images, axes), norm="ortho"), axes)


def to_images(kspace: np.ndarray, side: int) -> np.ndarray:
    """The magnitude of the inverse of `to_kspace`, cropped to the central square."""
    axes = (-2, -1)
    images = fft.fftshift(fft.ifft2(fft.ifftshift(kspace, axes), norm="ortho"), axes)
    top, left = ((length - side) // 2 for length in images.shape[-2:])
    return np.abs(images[..., top : top + side, left : left + side])


def standardise(inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Scales both images of each pair by the input's own mean and deviation, which it keeps."""
    mean, std = inputs.mean(axis=(1, 2), keepdims=True), inputs.std(axis=(1, 2), keepdims=True)
    return {
        "inputs": np.clip((inputs - mean) / std, -_CLIP, _CLIP),
        "targets": np.clip((targets - mean) / std, -_CLIP, _CLIP),
        "mean": mean,
        "std": std,
    }
