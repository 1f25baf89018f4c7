"""The model of AlgoPerf's fastmri, and its variants."""

from typing import Any

from ml_collections import ConfigDict

variants: dict[str, dict[str, Any]] = {
    "model_size": {"model.width": 64, "model.pooling_levels": 3},
    "tanh": {"model.activation": "tanh"},
    "layernorm": {"model.layer_norm": True},
}


def model_config() -> ConfigDict:
    """The U-Net of fastMRI's baseline."""
    return ConfigDict(
        {"width": 32, "pooling_levels": 4, "activation": "leaky_relu", "layer_norm": False}
    )
