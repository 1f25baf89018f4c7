"""A U-Net restores brain images from a quarter of their k-space. The twin of fastmri."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from algoperf_like.mode import Mode
from workloads.shared.arrays import load_arrays
from workloads.unet import brain_scans, full_size
from workloads.unet.model import UNet
from workloads.unet.ssim import ssim

# The twin trades a pooling level for width. With only one level, this trades the other way.
variants = full_size.variants | {"model_size": {"model.width": 4, "model.pooling_levels": 2}}


def config() -> ConfigDict:
    network = full_size.model_config()
    network.update(width=8, pooling_levels=1)
    return ConfigDict(
        {
            "model": network,
            "metric": "ssim",
            "higher_is_better": True,
            "loss_type": "mean_absolute_error",
            "step_budget": 1000,
            "batch_size": 3,
            "eval_batch_size": 4,
            "tile": 32,
            "train_scans": 400,
            "held_out_scans": 12,
        }
    )


def model(config: ConfigDict, rngs: nnx.Rngs) -> UNet:
    return UNet(config.model, rngs)


def load_data(config: ConfigDict) -> dict[str, Any]:
    """As in fastmri, each training scan has its own mask, and all held-out scans share one."""
    slices = load_arrays("icbm152")
    held_out = config.held_out_scans
    scans = {"train": config.train_scans, "validation": held_out, "test": held_out}
    return {
        split: brain_scans.simulate(slices[split], n, config.tile, seed, one_mask=split != "train")
        for seed, (split, n) in enumerate(scans.items())
    }


def loss(
    config: ConfigDict, outputs: jax.Array, batch: dict[str, Any], label_smoothing: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each image's mean absolute error, in standardised units. Label smoothing has no meaning."""
    errors = jnp.abs(outputs - batch["targets"]).mean(axis=(1, 2))
    return errors, jnp.ones_like(errors)


def evaluate(
    config: ConfigDict, model: UNet, batch: dict[str, Any], mode: Mode
) -> dict[str, jax.Array]:
    outputs = model(batch["inputs"], mode)
    return {"loss": loss(config, outputs, batch, jnp.zeros(()))[0], "ssim": _ssim(outputs, batch)}


def metrics(
    config: ConfigDict, results: dict[str, np.ndarray], split: dict[str, Any]
) -> dict[str, float]:
    return {"ssim": float(results["ssim"].mean()), "loss": float(results["loss"].mean())}


def trivial_metric(config: ConfigDict, data: dict[str, Any]) -> float:
    """The validation SSIM of the zero-filled input itself."""
    return float(jax.jit(_ssim)(data["validation"]["inputs"], data["validation"]).mean())


def _ssim(outputs: jax.Array, batch: dict[str, Any]) -> jax.Array:
    """SSIM in the scan's own units."""
    restored, target = (x * batch["std"] + batch["mean"] for x in (outputs, batch["targets"]))
    return ssim(restored, target, batch["volume_max"])
