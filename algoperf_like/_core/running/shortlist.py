"""Trains the rounds of a shortlist's race. Each round is an experiment, so a race resumes."""

from algoperf_like._core.records.experiment import Rules
from algoperf_like._core.records.trial import Outcome, TrialResult
from algoperf_like._core.running.plan import Arena, Entrant, Request
from algoperf_like._core.running.runner import Runner
from algoperf_like._core.running.targets import Search, plan_stage, run_search, shortfall
from algoperf_like._core.source import Source
from algoperf_like._tuning.plan import derive_seed
from algoperf_like._tuning.search_space import Point, SearchSpace
from algoperf_like._tuning.shortlist import Attempt, Attempts, Trainer


class TrialsCrashed(Exception):
    """The race cannot go on: its next round would rest on a part of this one."""


def trainer(runner: Runner, sources: list[Source], arenas: list[Arena], search: Search) -> Trainer:
    by_name = {source.path.stem: source for source in sources}

    def train(
        stage: str, points: dict[str, list[Point]], workloads: list[str]
    ) -> dict[str, Attempts]:
        rules = Rules(
            suite=None,
            tuning_ruleset="external",
            clock="steps",
            rng_seed=derive_seed("shortlist", stage, search.rng_seed),  # apart from `run`'s
            num_tuning_trials=search.num_trials,
            stop_beaten=False,
        )
        chosen = [arena for name in workloads for arena in arenas if arena.ref.name == name]
        entrants = [
            Entrant(by_name[name], SearchSpace({}, tuple(own)), len(own))
            for name, own in points.items()
        ]
        plan = plan_stage(Request(search.folder / stage, rules, chosen, entrants, 1))
        run_search(runner, f"round {stage}", [plan])
        if runner.crashes:
            raise TrialsCrashed
        results = {
            (s.id.submission, s.id.workload): sorted(s.results.items()) for s in plan.studies
        }
        return {
            name: [[_attempt(r, a) for _, r in results[name, a.ref.name]] for a in chosen]
            for name in points
        }

    return train


def _attempt(result: TrialResult, arena: Arena) -> Attempt:
    entry, goal = arena.entry, arena.entry.validation_target
    return Attempt(
        result.scored_steps / entry.step_budget if result.outcome == Outcome.REACHED else None,
        shortfall(result, arena),
        -goal if goal is not None and entry.higher_is_better else goal,
    )
