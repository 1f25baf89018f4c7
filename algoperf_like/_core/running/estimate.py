"""What a trial costs if it uses its whole budget, at a baseline's pace."""

from enum import Enum, auto
from typing import NamedTuple

from algoperf_like._core.running.plan import Arena, Plan
from algoperf_like._core.running.runner import TIME_LIMIT_FACTOR
from algoperf_like._core.suite import load_suite, publisher_of


class Basis(Enum):
    BUDGET = auto()  # which is in seconds
    THIS_FOLDER = auto()
    OTHER_HARDWARE = auto()  # that the target or the published budget was set on
    NOTHING = auto()


class Cost(NamedTuple):
    steps: float
    seconds: float  # 0 if nothing is known
    basis: Basis


def trial_cost(plan: Plan, arena: Arena) -> Cost:
    rules, entry = plan.record.rules, plan.record.workloads[arena.ref.name]
    budget = entry.step_budget * rules.budget_factor
    steps = min(budget, rules.max_global_steps or budget)
    if entry.time_limit_s and entry.eval_period_s:
        basis = Basis.BUDGET if steps == budget else Basis.OTHER_HARDWARE
        return Cost(steps, steps / budget * entry.time_limit_s, basis)
    if entry.time_limit_s:
        limit_s = steps / budget * entry.time_limit_s
        return Cost(steps, limit_s / TIME_LIMIT_FACTOR, Basis.THIS_FOLDER)
    if arena.target:
        return Cost(steps, steps * arena.target.step_time_s, Basis.OTHER_HARDWARE)
    publisher = publisher_of(arena.ref.name, load_suite(rules.suite))
    if publisher and "max_runtime_s" in (facts := publisher.published[arena.ref.name]):
        return Cost(
            steps, steps * facts["max_runtime_s"] / facts["step_hint"], Basis.OTHER_HARDWARE
        )
    return Cost(steps, 0.0, Basis.NOTHING)
