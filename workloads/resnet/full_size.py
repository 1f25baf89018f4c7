"""The model of AlgoPerf's imagenet_resnet, and its variants."""

from typing import Any

from ml_collections import ConfigDict

variants: dict[str, dict[str, Any]] = {
    "silu": {"model.activation": "silu"},
    "gelu": {"model.activation": "gelu"},
    "large_bn_init": {"model.last_scale_init": 8.0},
}


def model_config() -> ConfigDict:
    """ResNet-50."""
    return ConfigDict(
        {
            "channels": 3,
            "classes": 1000,
            "stem_width": 64,
            "stem_size": 7,
            "stem_stride": 2,
            "max_pool": True,
            "width": 64,
            "expansion": 4,
            "stage_depths": (3, 4, 6, 3),
            "activation": "relu",
            "last_scale_init": 0.0,
        }
    )
