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
# From `algoperf-like shortlist --suite=mini`, best first, in the order of the names above.
search_space = [
    dict(zip(wide_search_space, point, strict=True))
    for point in [
        (0.0233, 0.167, 0.00325, 0.084, 0.142),
        (0.00868, 0.223, 0.0423, 0.23, 0.172),
        (0.00305, 0.208, 0.00206, 0.0469, 0.183),
        (0.017, 0.146, 0.00753, 0.00398, 0.243),
        (0.0143, 0.0717, 0.0291, 0.113, 0.192),
    ]
]


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    warmup = int(hparams.warmup_factor * workload.step_hint)
    rate = optax.warmup_cosine_decay_schedule(0, hparams.learning_rate, warmup, workload.step_hint)
    beta1, beta2 = 1 - hparams.one_minus_beta1, 1 - hparams.one_minus_beta2
    return optax.adamw(rate, beta1, beta2, weight_decay=hparams.weight_decay)
