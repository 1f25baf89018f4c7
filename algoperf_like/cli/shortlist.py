"""Tries points of a submission's wide_search_space on every workload, and prints the few that
together serve them best, as a ranked JSON list: a search space for `run`.

The trials are those of set_targets, so in its folder they are not run again.

example:
  algoperf-like shortlist --submission=my_optimizer.py --suite=mini --experiment_dir=runs/wide
"""

import json

from absl import flags

from algoperf_like.cli import training
from algoperf_like.cli.console import path_flag
from algoperf_like.errors import InputError
from tuning.shortlist import choose_points


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("submission", [], "A file of yours, or a baseline by name.", values)
    training.define_training_flags(values)
    training.define_count(values, "num_tuning_trials", "Points to try.", 16)
    training.define_count(values, "num_points", "Points to keep.", 5)


def main(values: flags.FlagValues) -> int:
    from algoperf_like.running import admission
    from algoperf_like.running.runner import sole_use_of
    from algoperf_like.running.targets import Search, run_search, shortfall

    sources = training.chosen_submissions(values.submission)
    if len(sources) > 1:
        raise InputError("--submission: shortlist takes one submission at a time")
    suite, refs = training.chosen_workloads(values)
    search = Search(path_flag(values, "experiment_dir"), values.num_tuning_trials, values.rng_seed)
    with training.started_runner(values, suite) as runner:
        (space,) = admission.search_spaces(runner.pool, sources, wide=True)
        entrant = search.entrant(sources[0], space)
        arenas = admission.describe(runner.pool, refs)
        with sole_use_of(search.folder):
            plans = [search.plan(arena, [entrant]) for arena in arenas]
            run_search(runner, "searching", plans)
    if not runner.crashes:
        shortfalls = [
            [shortfall(result, arena) for _, result in sorted(plan.studies[0].results.items())]
            for plan, arena in zip(plans, arenas, strict=True)
        ]
        chosen = choose_points(shortfalls, values.num_points)
        print(json.dumps([entrant.space.points[index] for index in chosen], indent=2))
    return training.exit_status(values, runner)
