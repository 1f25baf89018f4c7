"""AlgoPerf's NadamW (Dahl et al., 2023), with linear warm-up and cosine decay.

The numerator is (β1·m + (1 - β1)·g) / (1 - β1^t), with m already updated. optax.nadamw corrects
the bias otherwise: at β1 = 0.9 its first step is 1.474 times the rate, and this one's 1.9 times.
"""

from typing import Any

import jax
import jax.numpy as jnp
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
        (0.0143, 0.0717, 0.0291, 0.113, 0.192),
        (0.017, 0.146, 0.00753, 0.00398, 0.243),
        (0.0295, 0.0528, 0.0675, 0.0296, 0.0911),
        (0.0395, 0.0841, 0.0124, 0.031, 0.125),
        (0.0233, 0.167, 0.00325, 0.084, 0.142),
    ]
]


def scale_by_nadam(beta1: float, beta2: float, eps: float = 1e-8) -> optax.GradientTransformation:
    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = state.count + 1
        mu = optax.tree.update_moment(gradients, state.mu, beta1, 1)
        nu = optax.tree.update_moment(gradients, state.nu, beta2, 2)
        ahead = optax.tree.update_moment(gradients, mu, beta1, 1)
        bias1, bias2 = 1 - beta1**count, 1 - beta2**count
        updates = jax.tree.map(lambda m, v: m / bias1 / (jnp.sqrt(v / bias2) + eps), ahead, nu)
        return updates, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    warmup = int(hparams.warmup_factor * workload.step_hint)
    rate = optax.warmup_cosine_decay_schedule(0, hparams.learning_rate, warmup, workload.step_hint)
    return optax.chain(
        scale_by_nadam(1 - hparams.one_minus_beta1, 1 - hparams.one_minus_beta2),
        optax.add_decayed_weights(hparams.weight_decay),
        optax.scale_by_learning_rate(rate),
    )
