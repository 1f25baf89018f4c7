"""The model of AlgoPerf's ogbg, and its variants."""

from typing import Any

from ml_collections import ConfigDict

variants: dict[str, dict[str, Any]] = {
    "gelu": {"model.activation": "gelu"},
    "silu": {"model.activation": "silu"},
    "model_size": {"model.encoder_width": 128, "model.rounds": 3, "model.update_layers": 2},
}


def model_config() -> ConfigDict:
    """The graph network for ogbg-molpcba."""
    return ConfigDict(
        {
            "node_features": 9,
            "edge_features": 3,
            "tasks": 128,
            "encoder_width": 256,
            "width": 256,
            "rounds": 5,
            "update_layers": 1,
            "activation": "relu",
        }
    )
