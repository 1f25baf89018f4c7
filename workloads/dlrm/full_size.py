"""The model of AlgoPerf's criteo1tb, and its variants."""

from typing import Any

from ml_collections import ConfigDict

variants: dict[str, dict[str, Any]] = {
    "layernorm": {"model.layer_norm": True},
    "embed_init": {"model.scale_embedding_init": False},
    "resnet": {"model.residual": True, "model.bottom": (256,) * 3, "model.top": (256,) * 4},
}


def model_config() -> ConfigDict:
    """DLRM-small."""
    return ConfigDict(
        {
            "dense_features": 13,
            "id_columns": 26,
            "table_rows": 4_194_304,
            "embedding_width": 128,
            "bottom": (512, 256, 128),
            "top": (1024, 1024, 512, 256),
            "scale_embedding_init": True,
            "layer_norm": False,
            "residual": False,
        }
    )
