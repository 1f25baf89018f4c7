"""SGD with heavy-ball momentum, with linear warm-up and linear decay."""

from typing import Any

import optax

wide_search_space = {
    "learning_rate": {"min": 3e-2, "max": 3.0, "scaling": "log"},
    "one_minus_beta1": {"min": 0.05, "max": 0.3, "scaling": "log"},
    "end_factor": {"feasible_points": [0.001, 0.01]},
    "weight_decay": {"min": 1e-6, "max": 1e-3, "scaling": "log"},
    "warmup_factor": {"min": 0.05, "max": 0.25, "scaling": "linear"},
}
# From `algoperf-like shortlist --suite=mini`, best first, in the order of the names above.
search_space = [
    dict(zip(wide_search_space, point, strict=True))
    for point in [
        (0.334, 0.138, 0.001, 1.58e-05, 0.202),
        (0.169, 0.285, 0.001, 1.29e-05, 0.234),
        (0.47, 0.0918, 0.01, 1.53e-06, 0.243),
        (0.746, 0.229, 0.001, 0.00028, 0.103),
        (1.74, 0.136, 0.01, 6.91e-06, 0.073),
    ]
]


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    peak, warmup = hparams.learning_rate, int(hparams.warmup_factor * workload.step_hint)
    rise = optax.linear_schedule(0, peak, warmup)
    fall = optax.linear_schedule(
        peak, peak * hparams.end_factor, int(0.9 * (workload.step_hint - warmup))
    )
    rate = optax.join_schedules([rise, fall], [warmup])
    return optax.chain(
        optax.add_decayed_weights(hparams.weight_decay),
        optax.sgd(rate, momentum=1 - hparams.one_minus_beta1, nesterov=False),
    )
