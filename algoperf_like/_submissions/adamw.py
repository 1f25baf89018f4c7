"""AdamW (Loshchilov and Hutter, 2019), with linear warm-up and cosine decay."""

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
        (0.0207, 0.213, 0.0302, 0.163, 0.143, 0.942),
        (0.0108, 0.155, 0.0127, 0.00367, 0.345, 0.827),
        (0.00727, 0.222, 0.0364, 0.0279, 0.0779, 0.884),
        (0.0207, 0.213, 0.0302, 0.163, 0.143, 1.0),
        (0.0241, 0.133, 0.0119, 0.09, 0.28, 0.852),
    ]
]


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    steps = max(1, int(getattr(hparams, "schedule_factor", 1.0) * workload.step_hint))
    warmup = int(hparams.warmup_factor * steps)
    rate = optax.warmup_cosine_decay_schedule(0, hparams.learning_rate, warmup, steps)
    beta1 = 1 - hparams.one_minus_beta1
    beta2 = getattr(hparams, "beta2", None) or 1 - hparams.one_minus_beta2
    return optax.adamw(rate, beta1, beta2, weight_decay=hparams.weight_decay)
