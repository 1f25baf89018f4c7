"""From `run`'s flags to its plan."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from absl import flags

from algoperf_like._core.catalog import builtin_submissions, published_space
from algoperf_like._core.cli import budget_flags, device_flags, one_point, training
from algoperf_like._core.cli.algoperf_flags import Place, with_locations
from algoperf_like._core.cli.console import path_flag, say, warn
from algoperf_like._core.cli.parts import chosen_part
from algoperf_like._core.cli.scoring_flags import chosen_reference
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.experiment import Rules
from algoperf_like._core.running import admission
from algoperf_like._core.running.part import Part
from algoperf_like._core.running.plan import Arena, Entrant, Plan, Request, make_plan
from algoperf_like._core.running.runner import Runner
from algoperf_like._core.running.slurm.arrays import Job
from algoperf_like._core.source import Source
from algoperf_like._core.submission import read_search_space
from algoperf_like._core.suite import Suite, publisher_of
from algoperf_like._core.workload import WorkloadRef
from algoperf_like._tuning.points import trials_per_study
from algoperf_like._tuning.search_space import SearchSpace, SearchSpaceError


class Asked(NamedTuple):
    """What the flags say before any worker has started."""

    folder: Path
    suite: Suite
    rules: Rules
    refs: list[WorkloadRef]
    sources: list[Source]
    alias: str | None
    part: Part | None
    job: Job | None


def read_flags(values: flags.FlagValues, place: Place, job: Job | None) -> Asked:
    sources = [] if job else training.chosen_submissions(values.submission)
    suite, refs = training.chosen_workloads(values)
    refs = [with_locations(values, ref) for ref in refs]
    folder = path_flag(values, "experiment_dir").joinpath(*place.folders)
    rules = _rules(values, suite)
    part = chosen_part(values, rules.num_tuning_trials, place.part)
    if job:
        part = replace(part or Part(), listed=job.numbers)
        refs = [ref for ref in refs if any(s.workload.startswith(ref.base) for s in job.numbers)]
    return Asked(folder, suite, rules, refs, sources, place.alias, part, job)


def checked_plan(values: flags.FlagValues, asked: Asked, runner: Runner, command: str) -> Plan:
    job, rules = asked.job, asked.rules
    entrants = job.array.entrants if job else _entrants(values, runner, asked)
    request = Request(
        asked.folder,
        rules,
        _arenas(values, runner, asked.refs, asked.suite, rules),
        [replace(entrant, alias=asked.alias or entrant.alias) for entrant in entrants],
        num_studies=values.num_studies or asked.suite.num_studies,
        overwrite=values.overwrite,
        checkpoint_every_s=values.checkpoint_every_s,
        command=None if job else command,
        log_every=values.log_every,
        keep_weights=values.keep_weights,
        part=asked.part,
        allow_mixed_hardware=values.allow_mixed_hardware,
        logs=tuple(values.logs),
    )
    plan = make_plan(request)
    if values.against:
        from algoperf_like._core.scoring.reference import check_admitted

        check_admitted(plan.record, chosen_reference(values.against, rules.tuning_ruleset))
    if values.executor == "local" and not values.allow_mixed_hardware:
        admission.check_hardware(plan, runner.hardware)
    # A breakpoint should be met in the trial, and not in a check before it.
    if values.hparams is None and values.slurm_check:
        for warning in admission.check_pending(runner.pool, plan):
            warn(warning)
    return plan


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
    values: flags.FlagValues, runner: Runner, refs: list[WorkloadRef], suite: Suite, rules: Rules
) -> list[Arena]:
    variants = values.variants or ("held_out" if suite.held_out and not values.workload else "none")
    arenas = admission.describe(runner.pool, refs)
    arenas = admission.with_variants(runner.pool, arenas, variants, values.rng_seed, suite)
    factor = budget_flags.seconds_factor(values, rules)
    arenas = [admission.with_target(arena, suite, factor) for arena in arenas]
    hardware = runner.hardware
    if values.executor == "slurm":
        hardware = {"device_count": values.devices or 1, "device": "the cluster's device"}
    for warning in budget_flags.comparability_warnings(arenas, suite, hardware):
        warn(warning)
    return arenas


def _entrants(values: flags.FlagValues, runner: Runner, asked: Asked) -> list[Entrant]:
    sources, rules = asked.sources, asked.rules
    if not values.tuning_search_space:
        spaces = admission.search_spaces(runner.pool, sources)
        full_size = [ref.name for ref in asked.refs if ref.is_built_in and publisher_of(ref.name)]
        if full_size and len(full_size) < len(asked.refs):
            warn(
                f"a baseline's list was tuned on small models, and understates it on {full_size[0]}"
            )
        elif full_size:
            pairs = zip(sources, spaces, strict=True)
            spaces = [_full_size_space(runner, *pair, rules.tuning_ruleset) for pair in pairs]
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


def _full_size_space(runner: Runner, source: Source, own: SearchSpace, ruleset: str) -> SearchSpace:
    """A baseline's own list was chosen on small models, whose rates are ten times higher."""
    name = source.path.stem
    if builtin_submissions().get(name) != source.path:
        return own
    if path := published_space(name, ruleset):
        say(f"{name} is tuned over its published space: {path}")
        return read_search_space(path)
    if ruleset == "external":
        say(f"{name} has no published space, so it is tuned over its wide_search_space")
        return admission.search_spaces(runner.pool, [source], wide=True)[0]
    warn(f"{name}'s point was tuned on the mini suite. Give one for this size in a JSON file")
    return own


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
