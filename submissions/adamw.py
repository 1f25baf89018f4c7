"""AdamW (Loshchilov and Hutter, 2019), with linear warm-up and cosine decay."""

from typing import Any

import optax

wide_search_space = {
    "learning_rate": {"min": 1e-3, "max": 6e-2, "scaling": "log"},
    "one_minus_beta1": {"min": 0.05, "max": 0.3, "scaling": "log"},
    "one_minus_beta2": {"min": 2e-3, "max": 0.1, "scaling": "log"},
    "weight_decay": {"min": 3e-3, "max": 0.3, "scaling": "log"},
    "warmup_factor": {"min": 0.05, "max": 0.25, "scaling": "linear"},
}
search_space = wide_search_space


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    warmup = int(hparams.warmup_factor * workload.step_hint)
    rate = optax.warmup_cosine_decay_schedule(0, hparams.learning_rate, warmup, workload.step_hint)
    beta1, beta2 = 1 - hparams.one_minus_beta1, 1 - hparams.one_minus_beta2
    return optax.adamw(rate, beta1, beta2, weight_decay=hparams.weight_decay)
