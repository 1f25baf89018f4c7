"""The model of AlgoPerf's finewebedu_lm, and variants for both sizes.

AlgoPerf gives this workload no variants. These are of the kind that it gives its Transformer.
"""

from ml_collections import ConfigDict

variants = {
    "post_ln": {"model.post_norm": True},
    "no_qk_norm": {"model.qk_norm": False},
    "swiglu": {"model.gate": "silu"},
}


def model_config() -> ConfigDict:
    return ConfigDict(
        {
            "vocabulary": 50_257,
            "length": 1024,
            "layers": 12,
            "width": 1024,
            "heads": 8,
            "mlp_width": 4096,
            "init_std": 0.02,
            "post_norm": False,
            "qk_norm": True,
            "gate": "sigmoid",
        }
    )
