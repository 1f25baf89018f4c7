"""A step of `nanogpt`, beside the same model in compiled PyTorch: python -m benchmarks.nanogpt

A step is 524,288 synthetic tokens in micro-batches, in bfloat16, with the track's Muon and Adam.
Ours goes through the programs that `run` uses. Each side has a process of its own, and repeats the
same batch from its own first weights. It needs no data, one GPU of 80 GB, and PyTorch.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Sizes(NamedTuple):
    """The batch's sequences, and the model's config."""

    batch_size: int = 512
    vocabulary: int = 50_304
    length: int = 1024
    layers: int = 12
    width: int = 768
    head_width: int = 128

    @property
    def tokens(self) -> int:
        return self.batch_size * self.length

    @property
    def flops(self) -> int:
        """Of a gradient's products, counting only the causal half of attention."""
        block = 12 * self.width**2 + self.length * self.width
        return 6 * self.tokens * (self.layers * block + self.vocabulary * self.width)


SHRUNKEN = Sizes(batch_size=8, vocabulary=96, length=16, layers=1, width=32, head_width=16)
_HORIZON = 3250
_BEGAN = time.perf_counter()


def say(text: str) -> None:
    print(f"[{time.perf_counter() - _BEGAN:5.1f} s] {text}", flush=True)


def timed(step: Callable[[], float], sizes: Sizes, steps: int) -> dict[str, Any]:
    """`step` waits for the device, and returns the summed loss. The first two only warm up."""
    seconds, losses = [], []
    for number in range(1, steps + 3):
        began = time.perf_counter()
        losses.append(step() / sizes.tokens)
        seconds.append(time.perf_counter() - began)
        say(f"step {number}: {seconds[-1]:.4f} s, loss {losses[-1]:.4f}")
    if not all(map(math.isfinite, losses)):
        raise SystemExit("a loss is not finite")
    return {"step_s": statistics.median(seconds[2:]), "losses": losses}


def time_jax(sizes: Sizes, flags: argparse.Namespace) -> dict[str, Any]:
    from dataclasses import replace

    import jax

    from algoperf_like._core.contracts.submission import Submission, find_submission
    from algoperf_like._core.contracts.workload import find_workload
    from algoperf_like._core.records.experiment import Rules
    from algoperf_like._core.training.clock import Clock
    from algoperf_like._core.training.learner import Learner
    from algoperf_like._core.training.objective import Numerics
    from algoperf_like._core.training.programs import Programs
    from algoperf_like._core.training.without_data import WithoutData
    from algoperf_like._tuning.plan import draw_points

    config = {f"model.{key}": value for key, value in sizes._asdict().items()}
    config |= {"batch_size": config.pop("model.batch_size"), "micro_batch": flags.micro_batch}
    ref = replace(find_workload("nanogpt"), overrides=tuple(config.items()))
    rules = Rules(None, "external", "steps", 0, 1, precision="bfloat16")
    programs = Programs(WithoutData(ref), numerics=Numerics("bfloat16"))
    submission = Submission(find_submission("track_muon"))
    point = draw_points(submission.search_space(), 1, seed=0)[0]
    device = jax.devices()[0]
    say(f"JAX {jax.__version__} on {device.device_kind}: compiling")
    with closing(Learner(programs, submission, point, rules)) as learner:
        learner.trace(0, Clock())
        learner.compile()

        def step() -> float:
            learner.advance()
            jax.block_until_ready(learner.arrays)
            return float(learner.loss)

        found = timed(step, sizes, flags.steps)
        if flags.profile:
            with jax.profiler.trace(flags.profile, create_perfetto_trace=True):
                step()
    peak = (device.memory_stats() or {}).get("peak_bytes_in_use")
    return found | {"device": device.device_kind, "peak_bytes": peak}


def time_torch(sizes: Sizes, flags: argparse.Namespace) -> dict[str, Any]:
    import torch

    from benchmarks.nanogpt_torch import Training, first_weights

    on_gpu = torch.cuda.is_available()
    device, name = ("cuda", torch.cuda.get_device_name()) if on_gpu else ("cpu", "cpu")
    say(f"PyTorch {torch.__version__} on {name}: the first step compiles")
    torch.manual_seed(0)
    with torch.device(device):
        weights = first_weights(sizes.vocabulary, sizes.layers, sizes.width, torch.bfloat16)
    compiled = partial(torch.compile, dynamic=False, fullgraph=True, backend=flags.torch_backend)
    training = Training(weights, sizes.head_width, _HORIZON, wrap=compiled)
    tokens = torch.from_numpy(
        np.random.default_rng(0).integers(0, sizes.vocabulary, sizes.tokens + 1)
    )

    def step() -> float:
        batch = (part.to(device).view(-1, sizes.length) for part in (tokens[:-1], tokens[1:]))
        loss = training.take_gradient(*batch, flags.micro_batch)
        training.update()
        return loss.item()  # which waits for the whole stream

    found = timed(step, sizes, flags.steps)
    peak = torch.cuda.max_memory_allocated() if on_gpu else None
    return found | {"device": name, "peak_bytes": peak}


_SIDES = {"jax": time_jax, "torch": time_torch}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="?", choices=_SIDES, help="both, if it is left out")
    parser.add_argument("--micro_batch", type=int, help="in sequences. The track's is 64")
    parser.add_argument("--steps", type=int, default=5, help="timed, after two that are not")
    parser.add_argument("--shrunken", action="store_true", help="a tiny model, to try on a CPU")
    parser.add_argument("--torch_backend", default="inductor", help="of torch.compile")
    parser.add_argument("--profile", help="a folder for the trace of one more step in JAX")
    parser.add_argument("--json", type=Path, help="a file for the figures")
    flags = parser.parse_args()
    sizes = SHRUNKEN if flags.shrunken else Sizes()
    flags.micro_batch = flags.micro_batch or sizes.batch_size // 8
    if flags.micro_batch < 1 or sizes.batch_size % flags.micro_batch or flags.steps < 1:
        parser.error(f"--micro_batch must divide {sizes.batch_size}, and --steps be above 0")
    if flags.side:
        found = {flags.side: _SIDES[flags.side](sizes, flags)}
    else:
        found = {}
        for side in _SIDES:
            with tempfile.NamedTemporaryFile() as file:
                command = ["-m", "benchmarks.nanogpt", side, *sys.argv[1:], f"--json={file.name}"]
                if subprocess.run([sys.executable, *command], check=False).returncode:
                    raise SystemExit(f"the side '{side}' failed")
                found |= json.load(file)
        print()
    for side, figures in found.items():
        peak = f"{figures['peak_bytes'] / 1e9:.1f} GB" if figures["peak_bytes"] else "unknown"
        print(
            f"{side} on {figures['device']}, {flags.micro_batch} sequences at a time: "
            f"{figures['step_s']:.4f} s a step, {sizes.flops / figures['step_s'] / 1e12:.3g} "
            f"TFLOP/s, peak memory {peak}, losses "
            + " ".join(f"{loss:.4f}" for loss in figures["losses"][:5]),
            flush=True,
        )
    if not flags.side:
        print(
            f"Our step takes {found['jax']['step_s'] / found['torch']['step_s']:.3f} of PyTorch's."
        )
    if flags.json:
        flags.json.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
