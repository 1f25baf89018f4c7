"""Races points of a submission's wide_search_space to the workloads' targets, and prints the few
that together serve them best, as a ranked JSON list: a search space for `run`.
Several submissions get a list each, by name. The same command again resumes.

example:
  algoperf-like shortlist --submission=my_optimizer.py --suite=mini --experiment_dir=runs/wide
"""

import json

from absl import flags

from algoperf_like._core.api.choices import chosen_submissions
from algoperf_like._core.api.messages import warn
from algoperf_like._core.cli import training
from algoperf_like._core.cli.console import path_flag
from algoperf_like._tuning.edges import edges
from algoperf_like._tuning.shortlist import race


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("submission", [], "Files of yours, or baselines by name.", values)
    training.define_training_flags(values)
    training.define_count(values, "num_tuning_trials", "Points to try.", 32)
    training.define_count(values, "num_points", "Points to keep.", 5)


def main(values: flags.FlagValues) -> int:
    from algoperf_like._core.running import admission
    from algoperf_like._core.running.extension import check_plan_size
    from algoperf_like._core.running.runner import sole_use_of
    from algoperf_like._core.running.shortlist import TrialsCrashed, trainer
    from algoperf_like._core.running.targets import Search

    sources = chosen_submissions(values.submission)
    suite, refs = training.chosen_workloads(values)
    folder, seed = path_flag(values, "experiment_dir"), values.rng_seed
    tried, kept = values.num_tuning_trials, values.num_points
    check_plan_size(tried * len(sources))
    with training.started_runner(values, suite, refs) as runner:
        wide = admission.search_spaces(runner.pool, sources, wide=True)
        spaces = {source.path.stem: space for source, space in zip(sources, wide, strict=True)}
        arenas = [
            admission.with_target(arena, suite)
            if arena.ref.has_published_target or arena.ref.target()
            else arena
            for arena in admission.describe(runner.pool, refs)
        ]
        train = trainer(runner, sources, arenas, Search(folder, tried, seed))
        names = [ref.name for ref in refs]
        try:
            with sole_use_of(folder):
                lists = race(spaces, names, tried, kept, seed, train)
        except TrialsCrashed:
            return training.exit_status(values, runner)
    for name, points in lists.items():
        for edge in edges(spaces[name], points[:1]):
            warn(f"in the best point of {name}, {edge}. A wider range may do better")
    print(json.dumps(lists if len(lists) > 1 else next(iter(lists.values())), indent=2))
    return 0
