"""The model of AlgoPerf's wmt, and its variants, which serve both sizes."""

from ml_collections import ConfigDict

variants = {
    "post_ln": {"model.post_norm": True},
    "attention_temp": {"model.attention_gain": 4.0},
    "glu_tanh": {"model.glu": True, "model.activation": "tanh"},
}


def model_config() -> ConfigDict:
    return ConfigDict(
        {
            "vocabulary": 32_000,
            "layers": 6,  # in the encoder, and again in the decoder
            "width": 1024,
            "heads": 16,
            "mlp_width": 1024,
            "activation": "relu",
            "glu": False,
            "post_norm": False,
            "attention_gain": 1.0,
        }
    )
