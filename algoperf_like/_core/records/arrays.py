"""Named arrays as NumPy's .npz, with a version. Nothing in one is unpickled or taken on trust."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import (
    FORMAT_VERSION,
    check_version,
    opened,
    write_atomically,
)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)
    write_atomically(path, content.getvalue())


def read_arrays(path: Path, expected: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of these names, which must have these shapes and types."""
    with opened(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                version = _array(archive, "format_version", np.array(FORMAT_VERSION))
                check_version(version.item(), path)
                return {name: _array(archive, name, like) for name, like in expected.items()}
        except InputError:
            raise
        except Exception as error:  # zipfile, its codecs and NumPy each have their own
            raise InputError(f"{path} holds no weights of this model: {error}") from None


def _array(archive: zipfile.ZipFile, name: str, like: np.ndarray) -> np.ndarray:
    """Its header is checked first, because NumPy allocates whatever that claims."""
    with archive.open(f"{name}.npy") as member:
        if np.lib.format.read_magic(member) != (1, 0):  # a later one's header may take gigabytes
            raise ValueError(f"{name} is no plain array")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if (shape, dtype) != (like.shape, like.dtype):
            raise ValueError(f"{name} is {dtype} {shape}, the model's {like.dtype} {like.shape}")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
