"""The models of AlgoPerf's two LibriSpeech workloads, and their variants, for both sizes."""

from ml_collections import ConfigDict

conformer_variants = {
    "attention_temperature": {"model.attended_gain": 1.6},
    "layernorm": {"model.block_norm": False},
    "gelu": {"model.activation": "gelu"},
}

deepspeech_variants = {
    "tanh": {"model.activation": "tanh"},
    "no_resnet": {"model.residual": False},
    "norm_and_spec_aug": {
        "model.norm": "layer",
        "model.final_norm": False,
        "model.spec_augment.frequency_masks": 4,
        "model.spec_augment.time_masks": 15,
    },
}


def conformer_config() -> ConfigDict:
    config = _shared_config()
    config.update(
        layers=4,
        heads=8,
        mlp_width=2048,
        kernel_size=5,
        activation="swish",
        attended_gain=1.0,
        block_norm=True,
    )
    return config


def deepspeech_config() -> ConfigDict:
    config = _shared_config()
    config.update(
        lstm_layers=6,
        dense_layers=3,
        activation="relu",
        residual=True,
        norm="batch",
        final_norm=True,
    )
    return config


def _shared_config() -> ConfigDict:
    return ConfigDict(
        {
            "features": 80,
            "vocabulary": 1024,
            "channels": 512,  # of the subsampling convolutions
            "width": 512,
            "batch_norm_momentum": 0.999,
            "spec_augment": {
                "time_masks": 10,
                "max_time_share": 0.05,
                "frequency_masks": 2,
                "max_frequency_bins": 27,
            },
        }
    )
