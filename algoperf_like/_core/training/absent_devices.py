"""Devices that are not there. Arrays put on them are shapes, and their programs cannot run."""

from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AbstractMesh, Mesh, SingleDeviceSharding

from algoperf_like._core.training.devices import AXIS, Devices, placed
from algoperf_like._core.training.gpus import GPUS
from algoperf_like._core.training.network import Tree

# Memory is planned before the kernels' code is optimized, and this code never runs.
_UNOPTIMIZED: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_gpu_disable_gpuasm_optimizations": True,
}


class Program:
    """Lowered at once. Compiling takes far longer, so it waits until `compiled` is read."""

    def __init__(self, lowered: jax.stages.Lowered, arguments: tuple[Tree, ...]) -> None:
        self.lowered, self.arguments = lowered, arguments

    @cached_property
    def compiled(self) -> Any:
        try:
            return self.lowered.compile(_UNOPTIMIZED)
        except jax.errors.JaxRuntimeError:
            # With no GPU to try Triton's tilings on, XLA takes one that some products do not
            # admit, such as those of ResNet-50's first block. cuBLAS takes any.
            return self.lowered.compile(_UNOPTIMIZED | {"xla_gpu_enable_triton_gemm": False})


class AbsentDevices(Devices):
    """`chip` is a key of GPUS, which needs the compiler; or "cuda" or "tpu", only to lower."""

    attached = False

    def __init__(self, chip: str, count: int = 1) -> None:
        self._lowering_platform = "tpu" if chip == "tpu" else "cuda"
        self._only_device = None
        mesh: Any = AbstractMesh((count,), (AXIS,))
        if chip in GPUS:
            gpus = topologies.get_topology_desc(
                platform="cuda", target_config=GPUS[chip].for_xla(), topology=f"1x1x{count}"
            ).devices
            mesh, self._only_device = Mesh(np.array(gpus), (AXIS,)), SingleDeviceSharding(gpus[0])
        super().__init__(count, mesh=mesh)
        self.programs: list[Program] = []  # all that were asked for, in order

    @property
    def platform(self) -> str:
        return "tpu" if self._lowering_platform == "tpu" else "gpu"

    def put(self, tree: Tree) -> Tree:
        return _shapes(tree, self.replicated)

    def put_rows(self, share: Tree) -> Tree:
        return _shapes(share, self._by_rows)

    def compile(self, jitted: Any, *arguments: Tree) -> Program:
        if self.count == 1:  # an array with no sharding would lie on the CPU
            arguments = _shapes(arguments, self._only_device)
        lowered = jitted.trace(*arguments).lower(lowering_platforms=(self._lowering_platform,))
        self.programs.append(Program(lowered, arguments))
        return self.programs[-1]


def _shapes(tree: Tree, sharding: Any) -> Tree:
    return jax.tree.map(lambda leaf: placed(jax.typeof(leaf), sharding), tree)
