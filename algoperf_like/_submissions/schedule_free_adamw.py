"""Schedule-Free AdamW (Defazio et al., 2024): a constant rate, and evaluation at an average.

It has no schedule whose length could be tuned.
"""

from typing import Any

import optax

wide_search_space = {
    "learning_rate": {"min": 2e-3, "max": 0.25, "scaling": "log"},
    "one_minus_beta1": {"min": 0.02, "max": 0.2, "scaling": "log"},
    "one_minus_beta2": {"min": 2e-3, "max": 0.1, "scaling": "log"},
    "weight_decay": {"min": 3e-3, "max": 0.3, "scaling": "log"},
    "warmup_factor": {"min": 0.01, "max": 0.3, "scaling": "linear"},
}
# From `algoperf-like shortlist --suite=mini`, best first, in the order of the names above.
search_space = [
    dict(zip(wide_search_space, point, strict=True))
    for point in [
        (0.0348, 0.121, 0.0278, 0.0154, 0.114),
        (0.0445, 0.102, 0.00474, 0.119, 0.222),
        (0.078, 0.157, 0.0243, 0.00857, 0.265),
        (0.0517, 0.0882, 0.0164, 0.012, 0.0601),
        (0.0595, 0.0725, 0.0093, 0.0916, 0.2),
    ]
]


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    warmup = int(hparams.warmup_factor * workload.step_hint) or None
    beta1 = 1 - hparams.one_minus_beta1
    beta2 = getattr(hparams, "beta2", None) or 1 - hparams.one_minus_beta2
    return optax.contrib.schedule_free_adamw(
        hparams.learning_rate, warmup, beta1, beta2, weight_decay=hparams.weight_decay
    )


def eval_params(state: Any, params: Any) -> Any:
    return optax.contrib.schedule_free_eval_params(state, params)


def batch_size(workload_name: str) -> int | None:
    """Those of its entry in AlgoPerf's competition."""
    sizes = {"fastmri": 16, "librispeech_conformer": 224, "librispeech_deepspeech": 128}
    return next((size for name, size in sizes.items() if workload_name.startswith(name)), None)
