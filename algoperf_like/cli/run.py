"""Tunes and trains each submission on each workload, then prints the leaderboard.
The same command again resumes, and runs only what is missing.

example:
  algoperf-like run --submission=my_optimizer.py,nadamw --suite=demo --experiment_dir=runs/first
"""

import shlex
from typing import TYPE_CHECKING

from absl import flags

from algoperf_like.cli import budget_flags, device_flags, one_point, training
from algoperf_like.cli.console import PROGRAM, path_flag, warn
from algoperf_like.errors import InputError
from algoperf_like.records.experiment import Rules
from algoperf_like.running.plan import Arena, Entrant, Request, make_plan
from algoperf_like.source import Source
from algoperf_like.submission import read_search_space
from algoperf_like.suite import Suite
from algoperf_like.workload import WorkloadRef
from tuning.points import RULESETS, trials_per_study
from tuning.search_space import SearchSpace, SearchSpaceError

if TYPE_CHECKING:
    from algoperf_like.running.runner import Runner


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("submission", [], "Files of yours, or baselines by name.", values)
    training.define_training_flags(values)
    flags.DEFINE_enum(
        "variants",
        None,
        ["none", "all", "held_out"],
        "Also train none, all, or one held_out variant of each workload, drawn by the seed. "
        "Default: none, unless the suite fixes held-out ones.",
        values,
    )
    flags.DEFINE_enum(
        "tuning_ruleset",
        "external",
        RULESETS,
        "external: the best of several points. self: one point, with a longer budget.",
        values,
    )
    flags.DEFINE_string(
        "tuning_search_space", None, "A JSON file that replaces search_space.", values
    )
    flags.DEFINE_string(
        "hparams",
        None,
        "Train one point in this process, for a debugger: name=value,name=value, or JSON. "
        "The rest come from the first point of search_space.",
        values,
    )
    training.define_count(values, "num_tuning_trials", "Trials in a study. Default: the suite's.")
    training.define_count(values, "num_studies", "Repeats of the tuning. Default: the suite's.")
    flags.DEFINE_enum(
        "clock",
        "time",
        ["time", "steps"],
        "Score by time, or by steps, which gives the same result on every run.",
        values,
    )
    budget_flags.define_budget_flag(values)
    training.define_count(values, "max_global_steps", "Cut every trial short at this step.")
    flags.DEFINE_bool(
        "stop_beaten",
        True,
        "Stop a trial once an earlier one of its study has done better. The score is the same.",
        values,
    )
    flags.DEFINE_float(
        "checkpoint_every_s",
        Request.checkpoint_every_s,
        "Seconds between the checkpoints of a trial.",
        lower_bound=0,
        flag_values=values,
    )
    training.define_count(values, "log_every", "Log the loss, norms and diagnostics this often.")
    flags.DEFINE_bool("keep_weights", True, "Store the weights that each trial ends with.", values)
    device_flags.define_arithmetic_flags(values)
    device_flags.define_host_flags(values)
    flags.DEFINE_bool("overwrite", False, "Discard these submissions' earlier results.", values)
    flags.DEFINE_bool(
        "allow_mixed_hardware", False, "Add to a folder that was timed on other hardware.", values
    )
    flags.DEFINE_bool("dry_run", False, "Print the plan and its greatest cost, then stop.", values)


def main(values: flags.FlagValues) -> int:
    from algoperf_like.cli.dry_run import print_plan
    from algoperf_like.cli.score import print_leaderboard
    from algoperf_like.running import admission
    from algoperf_like.running.runner import sole_use_of

    if values.process_id:
        return training.follow_first_host(values)
    if in_process := values.hparams is not None:
        one_point.narrow_to_one_point(values)
    sources = training.chosen_submissions(values.submission)
    suite, refs = training.chosen_workloads(values)
    folder = path_flag(values, "experiment_dir")
    rules = _rules(values, suite)
    with training.started_runner(values, suite, in_process) as runner:
        entrants = _entrants(values, runner, sources, rules)
        arenas = _arenas(values, runner, refs, suite, rules)
        request = Request(
            folder,
            rules,
            arenas,
            entrants,
            num_studies=values.num_studies or suite.num_studies,
            overwrite=values.overwrite,
            checkpoint_every_s=values.checkpoint_every_s,
            command=_command(values),
            log_every=values.log_every,
            keep_weights=values.keep_weights,
        )
        plan = make_plan(request)
        if not values.allow_mixed_hardware:
            admission.check_hardware(plan, runner.hardware)
        # A breakpoint should be met in the trial, and not in a check before it.
        for warning in () if in_process else admission.check_pending(runner.pool, plan):
            warn(warning)
        if values.dry_run:
            print_plan(plan, len(runner.pool.workers))
            return 0
        with sole_use_of(folder):
            runner.run("training", [plan])
    print_leaderboard(folder, values.allow_mixed_hardware)
    return training.exit_status(values, runner)


def _rules(values: flags.FlagValues, suite: Suite) -> Rules:
    self_tuning = values.tuning_ruleset == "self"
    if self_tuning and (values.num_tuning_trials or 1) > 1:
        raise InputError("--num_tuning_trials: self-tuning has one trial in a study")
    return Rules(
        suite=suite.name,
        tuning_ruleset=values.tuning_ruleset,
        clock=values.clock,
        rng_seed=values.rng_seed,
        num_tuning_trials=1 if self_tuning else values.num_tuning_trials or suite.num_tuning_trials,
        budget_factor=suite.self_tuning_budget_factor if self_tuning else 1.0,
        compile_on_clock=suite.compile_on_clock,
        max_global_steps=values.max_global_steps,
        stop_beaten=values.stop_beaten,
        setup_on_clock=suite.setup_on_clock,
        **device_flags.arithmetic_rules(values, suite),
    )


def _arenas(
    values: flags.FlagValues, runner: "Runner", refs: list[WorkloadRef], suite: Suite, rules: Rules
) -> list[Arena]:
    from algoperf_like.running import admission

    variants = values.variants or ("held_out" if suite.held_out and not values.workload else "none")
    arenas = admission.describe(runner.pool, refs)
    arenas = admission.with_variants(runner.pool, arenas, variants, values.rng_seed, suite)
    factor = budget_flags.seconds_factor(values, rules)
    arenas = [admission.with_target(arena, suite, factor) for arena in arenas]
    for warning in budget_flags.comparability_warnings(arenas, suite, runner.hardware):
        warn(warning)
    return arenas


def _entrants(
    values: flags.FlagValues, runner: "Runner", sources: list[Source], rules: Rules
) -> list[Entrant]:
    from algoperf_like.running.admission import search_spaces

    if not values.tuning_search_space:
        spaces = search_spaces(runner.pool, sources)
        if values.hparams is not None:
            spaces = [one_point.one_point(values.hparams, spaces[0], sources[0].path)]
        return [
            _entrant(source, space, f"{source.path}: search_space", rules)
            for source, space in zip(sources, spaces, strict=True)
        ]
    path = path_flag(values, "tuning_search_space")
    space = read_search_space(path)
    if len(sources) > 1:
        warn(f"{path} replaces the search space of all {len(sources)} submissions")
    return [_entrant(source, space, str(path), rules) for source in sources]


def _entrant(source: Source, space: SearchSpace, origin: str, rules: Rules) -> Entrant:
    try:
        trials = trials_per_study(space, rules.tuning_ruleset, rules.num_tuning_trials)
    except SearchSpaceError as error:
        raise InputError(f"{origin}: {error}") from None
    if trials < rules.num_tuning_trials:
        warn(
            f"{origin} has {trials} point(s), and the rules allow {rules.num_tuning_trials} trials"
        )
    return Entrant(source, space, trials)


def _command(values: flags.FlagValues) -> str:
    given = [values[name] for name in values if values[name].present and name != "overwrite"]
    words = (word for flag in given for word in flag.serialize().splitlines())
    return shlex.join([PROGRAM, "run", *words])
