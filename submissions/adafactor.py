"""Adafactor (Shazeer and Stern, 2018), set up as in AlgoPerf, but with a float32 momentum.

It has momentum, Adam's bias correction and no scaling by the size of the weights. The usual
threshold of 128 would factor almost nothing in a small model, so the space lowers it.
"""

from typing import Any

import optax

wide_search_space = {
    "learning_rate": {"min": 5e-4, "max": 6e-2, "scaling": "log"},
    "one_minus_beta1": {"min": 0.03, "max": 0.3, "scaling": "log"},
    "one_minus_beta2": {"min": 2e-3, "max": 0.1, "scaling": "log"},
    "weight_decay": {"min": 3e-3, "max": 0.3, "scaling": "log"},
    "warmup_factor": {"min": 0.05, "max": 0.4, "scaling": "linear"},
    "schedule_factor": {"min": 0.4, "max": 1.0, "scaling": "linear"},
    "min_dim_size_to_factor": {"feasible_points": [8]},
}
# From `algoperf-like shortlist --suite=mini`, best first, in the order of the names above.
search_space = [
    dict(zip(wide_search_space, point, strict=True))
    for point in [
        (0.0244, 0.212, 0.0343, 0.0175, 0.303, 1.0, 8),
        (0.0134, 0.161, 0.0412, 0.0275, 0.136, 1.0, 8),
        (0.0134, 0.161, 0.0412, 0.0275, 0.136, 0.72, 8),
        (0.0202, 0.217, 0.0558, 0.0812, 0.111, 1.0, 8),
        (0.0244, 0.212, 0.0343, 0.0175, 0.303, 0.83, 8),
    ]
]


def corrected_decay(step: Any, beta2: float) -> Any:
    return beta2 * (1 - beta2**step) / (1 - beta2 ** (step + 1))


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    steps = max(1, int(getattr(hparams, "schedule_factor", 1.0) * workload.step_hint))
    warmup = int(hparams.warmup_factor * steps)
    rate = optax.warmup_cosine_decay_schedule(0, hparams.learning_rate, warmup, steps)
    adafactor = optax.chain(
        optax.scale_by_factored_rms(
            factored=getattr(hparams, "factored", True),
            decay_rate=1 - getattr(hparams, "one_minus_beta2", 0.01),
            min_dim_size_to_factor=getattr(hparams, "min_dim_size_to_factor", 128),
            decay_rate_fn=corrected_decay,
        ),
        optax.clip_by_block_rms(1.0),
        optax.ema(1 - hparams.one_minus_beta1, debias=False),
        optax.add_decayed_weights(hparams.weight_decay),
        optax.scale_by_learning_rate(rate),
    )
    return workload.per_layer(adafactor)
