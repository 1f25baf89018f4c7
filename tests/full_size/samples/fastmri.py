"""fastMRI's two archives, with scans of the real size simulated from ICBM152's brain slices."""

import io
import tarfile

import h5py
import numpy as np
from scipy import ndimage

from algoperf_like._workloads.shared.arrays import load_arrays

SMALL_MODEL = {"model.width": 2, "model.pooling_levels": 1, "batch_size": 2, "eval_batch_size": 2}
_UNIT = 2.0**-20  # real scans have values near 1e-4


def volume(slices, columns):
    """An HDF5 file's bytes. NumPy's transform makes it, and not the one that the workload uses."""
    field = np.zeros((len(slices), 640, columns))
    top, left = 160, (columns - 320) // 2
    zoom = (1, 320 / slices.shape[1], 320 / slices.shape[2])
    field[:, top : top + 320, left : left + 320] = ndimage.zoom(slices, zoom, order=1)
    axes = (1, 2)
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(field, axes), norm="ortho"), axes)
    images = _UNIT * field[:, top : top + 320, left : left + 320]
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file["kspace"] = (_UNIT * kspace.round()).astype(np.complex64)  # rounded, it packs quickly
        file["reconstruction_esc"] = images.astype(np.float32)
        file.attrs["max"] = images.max()
    return content.getvalue()


def write_raw(raw, scale=1):
    raw.mkdir(parents=True, exist_ok=True)
    brain = load_arrays("icbm152")["train"]
    for part, sizes in {"train": [3, 2] * scale, "val": [2, 1, 2]}.items():
        with tarfile.open(raw / f"knee_singlecoil_{part}.tar.xz", "w:xz", preset=0) as archive:
            for number, size in enumerate(sizes):
                chosen = (np.arange(size) + 3 * number + 20 * (part == "val")) % len(brain)
                content = volume(brain[chosen], (368, 372)[number % 2])
                entry = tarfile.TarInfo(f"singlecoil_{part}/file{1_000_000 + number}.h5")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return {
        "train_examples": 5 * scale,
        "eval_train_examples": 2,
        "validation_files": 2,
        "validation_examples": 3,
        "test_examples": 2,
    }
