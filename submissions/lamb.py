"""LAMB (You et al., 2020): AdamW, with each tensor's step in proportion to the tensor's norm."""

from typing import Any

import optax

wide_search_space = {
    "learning_rate": {"min": 5e-4, "max": 6e-2, "scaling": "log"},
    "one_minus_beta1": {"min": 0.03, "max": 0.3, "scaling": "log"},
    "one_minus_beta2": {"min": 2e-3, "max": 0.1, "scaling": "log"},
    "weight_decay": {"min": 3e-3, "max": 0.3, "scaling": "log"},
    "warmup_factor": {"min": 0.05, "max": 0.4, "scaling": "linear"},
    "schedule_factor": {"min": 0.4, "max": 1.0, "scaling": "linear"},
}
# From `algoperf-like shortlist --suite=mini`, best first, in the order of the names above.
search_space = [
    dict(zip(wide_search_space, point, strict=True))
    for point in [
        (0.0368, 0.238, 0.0263, 0.0657, 0.17, 1.0),
        (0.0202, 0.217, 0.0558, 0.0812, 0.111, 1.0),
        (0.0202, 0.217, 0.0558, 0.0812, 0.111, 0.79),
        (0.02, 0.212, 0.0397, 0.0289, 0.299, 1.0),
        (0.0368, 0.238, 0.0263, 0.0657, 0.17, 0.79),
    ]
]


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    steps = max(1, int(getattr(hparams, "schedule_factor", 1.0) * workload.step_hint))
    warmup = int(hparams.warmup_factor * steps)
    rate = optax.warmup_cosine_decay_schedule(0, hparams.learning_rate, warmup, steps)
    beta1 = 1 - hparams.one_minus_beta1
    beta2 = getattr(hparams, "beta2", None) or 1 - hparams.one_minus_beta2
    lamb = optax.lamb(rate, beta1, beta2, eps=1e-8, weight_decay=hparams.weight_decay)
    return workload.per_layer(lamb)
