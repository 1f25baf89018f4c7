"""Muon (Jordan et al., 2024): orthogonalised momentum for hidden matrices, NadamW for the rest.

Steps are scaled to Adam's usual size (Liu et al., 2025), so one rate and one decay serve both.
"""

from typing import Any

import jax
import optax

wide_search_space = {
    "learning_rate": {"min": 8e-4, "max": 0.1, "scaling": "log"},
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
        (0.0176, 0.0802, 0.0482, 0.0124, 0.111, 1.0),
        (0.0394, 0.0686, 0.00387, 0.0338, 0.232, 1.0),
        (0.0394, 0.0686, 0.00387, 0.0338, 0.232, 0.68),
        (0.0176, 0.0802, 0.0482, 0.0124, 0.111, 0.65),
        (0.0116, 0.0754, 0.035, 0.0227, 0.194, 1.0),
    ]
]


def as_matrix(
    kind: str, leaf: Any, stacked: tuple[int, ...] = ()
) -> optax.contrib.MuonDimensionNumbers | None:
    """The axes that are a matrix's inputs and its outputs, or None if Muon leaves it alone."""
    axes = tuple(axis for axis in range(leaf.ndim) if axis not in stacked)
    if len(axes) < 2 or kind in ("embedding", "output") or kind.endswith(("bias", "scale")):
        return None
    inputs = 1 if kind in ("attention_q", "attention_k", "attention_v") else len(axes) - 1
    return optax.contrib.MuonDimensionNumbers(axes[:inputs], axes[inputs:])


def optimizer(hparams: Any, workload: Any) -> optax.GradientTransformation:
    steps = max(1, int(getattr(hparams, "schedule_factor", 1.0) * workload.step_hint))
    warmup = int(hparams.warmup_factor * steps)
    rate = optax.warmup_cosine_decay_schedule(0, hparams.learning_rate, warmup, steps)
    beta1 = 1 - hparams.one_minus_beta1
    beta2 = getattr(hparams, "beta2", None) or 1 - hparams.one_minus_beta2
    roles = workload.param_kinds, workload.param_shapes, workload.stacked_axes
    matrices = jax.tree.map(as_matrix, *roles)
    return optax.contrib.muon(
        rate,
        beta=beta1,
        weight_decay=hparams.weight_decay,
        adam_b1=beta1,
        adam_b2=beta2,
        adam_weight_decay=hparams.weight_decay,
        muon_weight_dimension_numbers=matrices,
        consistent_rms=0.2,
    )
