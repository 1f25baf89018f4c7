"""The four IDX files of MNIST and Fashion-MNIST, with the images that ship in the package."""

import gzip
import struct

from algoperf_like._workloads.shared.arrays import load_arrays

SMALL_MODEL = {"batch_size": 8}
SPLITS = {
    "splits.train": "train[:-10]",
    "splits.eval_train": "train[:10]",
    "splits.validation": "train[-10:]",
}


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes())


def write_raw(raw, scale=1):
    arrays, counts = load_arrays("fashion_mnist"), {"train": 40 * scale, "test": 7}
    for split, prefix in {"train": "train", "test": "t10k"}.items():
        images, labels = (
            arrays[f"{split}_{kind}"][: counts[split]] for kind in ("images", "labels")
        )
        (raw / f"{prefix}-images-idx3-ubyte.gz").write_bytes(idx(images.reshape(-1, 28, 28)))
        (raw / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(idx(labels))
    return SPLITS | {f"examples.{split}": count for split, count in counts.items()}
