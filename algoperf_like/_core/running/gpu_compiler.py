"""JAX's CUDA plug-in on a machine with no GPU, where it can only compile.

JAX loads it wherever it is installed, which is slow and ends in complaints about the driver. So an
ordinary worker does without it, and one that compiles loads it in silence.
"""

import ctypes
import importlib
import os
import sys

from algoperf_like._core.errors import InputError, install_command
from algoperf_like._core.running.accelerators import cuda_plugins, switch_off_cuda_plugins

_COMPILES = "ALGOPERF_LIKE_COMPILES"
# JAX cannot read a program for absent devices back from its cache.
COMPILING_ENVIRONMENT = {
    _COMPILES: "1",
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
}


def require_gpu_compiler() -> None:
    if not cuda_plugins():
        raise InputError(
            "--compile_for: a GPU's compiler is not installed. It needs Linux, and no GPU or "
            f"driver. Run: {install_command('compiler')}"
        )


def settle_cuda_plugin() -> None:
    """In a worker, before JAX is imported."""
    if "jax" in sys.modules or not (versions := cuda_plugins()):
        return
    switch_off_cuda_plugins(versions[:-1])
    if os.environ.get(_COMPILES):
        _start_jax_in_silence()
    elif not _has_driver():
        switch_off_cuda_plugins(versions)


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _start_jax_in_silence() -> None:
    """The plug-in's libraries write to the descriptor, before any log level applies."""
    errors = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("jax").devices()
    finally:
        os.dup2(errors, 2)
        os.close(errors)
