"""Which accelerators JAX finds. A short-lived process asks, since JAX keeps what it opens.

That process runs this file by itself, so the file imports nothing of ours.
"""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from typing import NamedTuple

# JAX reaches any device but the CPU through one of these, or through an entry point.
_PLUGIN_MODULES = ("jax_plugins", "libtpu")
_PLUGIN_VARIABLES = ("PJRT_NAMES_AND_LIBRARY_PATHS", "TPU_LIBRARY_PATH")


class Accelerators(NamedTuple):
    platform: str | None  # None if JAX cannot start, which a worker will then report
    names: list[str]
    variable: str | None = None  # that shows a process some of the names, and hides the rest


def find_accelerators() -> Accelerators | None:
    """None if JAX would train on the CPU."""
    if cpu_chosen() or not _has_plugin():  # which saves the second that JAX takes to start
        return None
    environment = os.environ | gpu_order() | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    answer = subprocess.run(
        [sys.executable, "-P", __file__], env=environment, capture_output=True, text=True
    )
    if answer.returncode:
        return Accelerators(None, [""])
    found = Accelerators(*json.loads(answer.stdout.splitlines()[-1]))
    return None if found.platform == "cpu" else found


def cpu_chosen() -> bool:
    return os.environ.get("JAX_PLATFORMS", "").lower() == "cpu"


def gpu_order() -> dict[str, str]:
    """CUDA would put the fastest GPU first. In the order of the bus, its numbers are NVML's."""
    return {"CUDA_DEVICE_ORDER": os.environ.get("CUDA_DEVICE_ORDER") or "PCI_BUS_ID"}


def _has_plugin() -> bool:
    return (
        any(map(importlib.util.find_spec, _PLUGIN_MODULES))
        or any(map(os.environ.get, _PLUGIN_VARIABLES))
        or bool(importlib.metadata.entry_points(group="jax_plugins"))
    )


def _ask_jax() -> Accelerators:
    import jax
    from jax._src import hardware_utils  # JAX has no public count of chips
    from jax.extend.backend import backends

    # Importing JAX has chosen the TPU, if there is one. Opening it would wait for a whole slice.
    chips, _ = hardware_utils.num_available_tpu_chips_and_device_id()
    if chips and (jax.config.values["jax_platforms"] or "").startswith("tpu"):
        variable = "TPU_VISIBLE_CHIPS"
        return Accelerators("tpu", _listed(variable) or list(map(str, range(chips))), variable)
    if (platform := jax.default_backend()) != "gpu":
        return Accelerators(platform, [""])
    # ROCm obeys CUDA's variable, unless its own is set.
    own = "rocm" in backends() and _listed("HIP_VISIBLE_DEVICES")
    variable = "HIP_VISIBLE_DEVICES" if own else "CUDA_VISIBLE_DEVICES"
    listed, places = _listed(variable), [d.local_hardware_id for d in jax.local_devices()]
    return Accelerators("gpu", [listed[at] if listed else str(at) for at in places], variable)


def _listed(variable: str) -> list[str]:
    value = os.environ.get(variable)
    return [name.strip() for name in value.split(",")] if value else []


if __name__ == "__main__":
    print(f"\n{json.dumps(_ask_jax())}", flush=True)
    os._exit(0)  # before a library prints its farewell
