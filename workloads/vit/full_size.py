"""The model of AlgoPerf's imagenet_vit, and its variants."""

from typing import Any

from ml_collections import ConfigDict

variants: dict[str, dict[str, Any]] = {
    "glu": {"model.glu": True},
    "post_ln": {"model.post_norm": True},
    "map": {"model.attention_pool": True},
}


def model_config() -> ConfigDict:
    """ViT-S/16."""
    return ConfigDict(
        {
            "channels": 3,
            "classes": 1000,
            "patch_size": 16,
            "width": 384,
            "depth": 12,
            "heads": 6,
            "mlp_width": 1536,
            "glu": False,
            "post_norm": False,
            "attention_pool": False,
        }
    )
