"""AlgoPerf's target-setting procedure (Dahl et al., 2023).

Tune several algorithms on 75% of the step budget, rerun the best point on fresh seeds, and take
the median of the reruns. The best tuning trial itself was picked for its luck, so it cannot serve.
"""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.experiment import Rules
from algoperf_like._core.records.target import Fingerprint, Target
from algoperf_like._core.records.trial import Outcome, TrialResult
from algoperf_like._core.running.admission import check_pending
from algoperf_like._core.running.plan import Arena, Entrant, Mismatch, Plan, Request, make_plan
from algoperf_like._core.running.runner import Runner
from algoperf_like._core.source import Source
from algoperf_like._tuning.plan import derive_seed
from algoperf_like._tuning.points import draw_rounded_points
from algoperf_like._tuning.search_space import Choice, Point, SearchSpace
from algoperf_like._tuning.shortlist import SCHEDULE_FACTOR

SHARE_OF_BUDGET = 0.75
_ALGORITHMS_FOR_A_VARIANT = 2


@dataclass(frozen=True)
class Search:
    """A wide search, in which every workload tries the same points."""

    folder: Path
    num_trials: int
    rng_seed: int

    def entrant(self, source: Source, space: SearchSpace) -> Entrant:
        if SCHEDULE_FACTOR in space.dimensions:  # a target is what the whole run can reach
            space = SearchSpace({**space.dimensions, SCHEDULE_FACTOR: Choice((1.0,))})
        points = draw_rounded_points(space, self.num_trials, derive_seed("search", self.rng_seed))
        return Entrant(source, SearchSpace({}, tuple(points)), len(points))

    def plan(self, arena: Arena, entrants: list[Entrant]) -> Plan:
        return self._plan("search", arena, entrants, self.num_trials, studies=1)

    def plan_reruns(self, arena: Arena, source: Source, point: Point, count: int) -> Plan:
        entrant = Entrant(source, SearchSpace({}, (point,)), 1)
        # Adding a submission to the search may change its winner.
        return self._plan(f"reruns_{entrant.hash[:8]}", arena, [entrant], 1, studies=count)

    def _plan(
        self, stage: str, arena: Arena, entrants: list[Entrant], trials: int, studies: int
    ) -> Plan:
        rules = Rules(
            suite=None,
            tuning_ruleset="external",
            clock="steps",
            # Apart from each other's seeds, and from those of `run --rng_seed`.
            rng_seed=derive_seed(stage.partition("_")[0], self.rng_seed),
            num_tuning_trials=trials,
            budget_factor=SHARE_OF_BUDGET,
            hint_factor=SHARE_OF_BUDGET,
            stop_beaten=False,
        )
        folder = self.folder / arena.ref.name / stage
        return plan_stage(Request(folder, rules, [arena], entrants, studies))


def plan_stage(request: Request) -> Plan:
    try:
        return make_plan(request)
    except Mismatch:
        raise InputError(
            f"{request.folder} holds trials with other flags, or from before a workload or a "
            "submission changed. Choose another --experiment_dir"
        ) from None


def run_search(runner: Runner, title: str, plans: list[Plan]) -> None:
    for warning in dict.fromkeys(w for plan in plans for w in check_pending(runner.pool, plan)):
        runner.observer.warn(warning)
    runner.run(title, plans)


def shortfall(result: TrialResult, arena: Arena) -> float:
    """A trial's best metric, signed so that lower is better. A diverged trial is never best."""
    if result.outcome == Outcome.DIVERGED or result.best_metric is None:
        return math.inf
    return -result.best_metric if arena.entry.higher_is_better else result.best_metric


def contenders(entrants: list[Entrant], base_target: Target | None) -> list[Entrant]:
    """All the algorithms for a base; for a variant, those that did best on its base."""
    by_name = {entrant.name: entrant for entrant in entrants}
    ranked = (
        [by_name[n] for n in base_target.best_by_submission if n in by_name] if base_target else []
    )
    return ranked[:_ALGORITHMS_FOR_A_VARIANT] or entrants


def find_targets(
    runner: Runner, search: Search, tuned: Iterable[tuple[Arena, list[Entrant]]], num_reruns: int
) -> list[Target]:
    """Returns none if a trial crashed: a target must not rest on a part of the search."""
    searches = [search.plan(arena, entrants) for arena, entrants in tuned]
    run_search(runner, "tuning", searches)
    if runner.crashes:
        return []
    reruns = []
    for plan in searches:
        (_, source, point), *_ = _ranked_trials(plan)
        reruns.append(search.plan_reruns(plan.request.arenas[0], source, point, num_reruns))
    runner.run("rerunning the winners", reruns)
    if runner.crashes:
        return []
    fingerprints = runner.pool.map("fingerprint", [(p.request.arenas[0].ref,) for p in searches])
    evidence = zip(searches, reruns, fingerprints, strict=True)
    return [_target(search, *found) for found in evidence]


def _undisturbed_step_time(result: TrialResult) -> float:
    return result.scored_s * min(result.cpu_share or 1.0, 1.0) / result.scored_steps


def _ranked_trials(plan: Plan) -> list[tuple[float, Source, Point]]:
    (arena,) = plan.request.arenas
    trials = [
        (shortfall(study.results[task.trial.id.trial], arena), task.submission, task.trial.hparams)
        for study in plan.studies
        for task in study.tasks
    ]
    return sorted(trials, key=lambda trial: trial[0])


def _target(search: Search, tuning: Plan, reruns: Plan, fingerprint: Fingerprint) -> Target:
    (arena,) = tuning.request.arenas
    entry = arena.entry

    def metric(signed: float) -> float | None:
        return None if math.isinf(signed) else -signed if entry.higher_is_better else signed

    ranked, rerun_values = _ranked_trials(tuning), [value for value, *_ in _ranked_trials(reruns)]
    validation_target = metric(statistics.median(rerun_values))
    if validation_target is None:
        raise InputError(
            f"{arena.ref.name}: the best point diverges on half of its reruns or more, so it sets "
            "no target. Search again with more --num_tuning_trials or another --rng_seed"
        )
    best_by_submission: dict[str, float | None] = {}
    for value, source, _ in ranked:
        best_by_submission.setdefault(source.path.stem, metric(value))
    results = [study.results[1] for study in reruns.studies]
    return Target(
        workload=arena.ref.name,
        base=entry.base,
        metric=entry.metric,
        higher_is_better=entry.higher_is_better,
        validation_target=validation_target,
        step_budget=entry.step_budget,
        parameter_count=arena.parameter_count,
        winner=ranked[0][1].path.stem,
        winning_point=ranked[0][2],
        best_by_submission=best_by_submission,
        trials_per_submission=search.num_trials,
        reruns=[metric(value) for value in rerun_values],
        rng_seed=search.rng_seed,
        fingerprint=fingerprint,
        step_time_s=statistics.median(map(_undisturbed_step_time, results)),
        hardware=results[0].hardware,
    )
