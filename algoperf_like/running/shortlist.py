"""Trains the rounds of a shortlist's race. Each round is an experiment, so a race resumes."""

from pathlib import Path

from algoperf_like.records.experiment import Rules
from algoperf_like.records.trial import Outcome, TrialResult
from algoperf_like.running.plan import Arena, Entrant, Request
from algoperf_like.running.runner import Runner
from algoperf_like.running.targets import plan_stage, run_search, shortfall
from algoperf_like.source import Source
from tuning.plan import derive_seed
from tuning.search_space import Point, SearchSpace
from tuning.shortlist import Attempt, Trainer


class TrialsCrashed(Exception):
    """The race cannot go on: its next round would rest on a part of this one."""


def trainer(
    runner: Runner, source: Source, arenas: list[Arena], folder: Path, rng_seed: int
) -> Trainer:
    def train(stage: str, points: list[Point], workloads: list[str]) -> list[list[Attempt]]:
        rules = Rules(
            suite=None,
            tuning_ruleset="external",
            clock="steps",
            rng_seed=derive_seed("shortlist", stage, rng_seed),  # apart from `run --rng_seed`
            num_tuning_trials=len(points),
            stop_beaten=False,
        )
        chosen = [arena for name in workloads for arena in arenas if arena.ref.name == name]
        entrant = Entrant(source, SearchSpace({}, tuple(points)), len(points))
        place = folder / entrant.name / stage
        plan = plan_stage(Request(place, rules, chosen, [entrant], 1))
        run_search(runner, f"round {stage}", [plan])
        if runner.crashes:
            raise TrialsCrashed
        return [
            [_attempt(result, arena) for _, result in sorted(study.results.items())]
            for study, arena in zip(plan.studies, chosen, strict=True)
        ]

    return train


def _attempt(result: TrialResult, arena: Arena) -> Attempt:
    entry, goal = arena.entry, arena.entry.validation_target
    return Attempt(
        result.scored_steps / entry.step_budget if result.outcome == Outcome.REACHED else None,
        shortfall(result, arena),
        -goal if goal is not None and entry.higher_is_better else goal,
    )
