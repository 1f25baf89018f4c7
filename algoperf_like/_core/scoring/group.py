"""A folder of packs or experiments, read as one experiment: a group's leaderboard."""

from dataclasses import replace
from pathlib import Path

from algoperf_like._core.errors import InputError, visible
from algoperf_like._core.records.experiment import Experiment, read_experiment
from algoperf_like._core.records.experiment_results import read_experiment_results
from algoperf_like._core.records.own_names import plan_with_own_names, results_with_own_names
from algoperf_like._core.records.reference import Entry, shared
from algoperf_like._core.records.results import StoredResults
from algoperf_like._core.records.rivals import Rival, experiments_at, read_rivals
from algoperf_like._core.scoring.admission import objections
from algoperf_like._core.scoring.joining import joined, named
from algoperf_like._core.scoring.paces import at_pace, is_paced_on, median_paces
from algoperf_like._core.scoring.searches import is_search


def read_results(path: Path) -> StoredResults:
    """Those of an experiment's folder, of a pack, or of a folder of these."""
    if members := _members(path):
        return _group(path, members)[1]
    return results_with_own_names(read_experiment(path), read_experiment_results(path))


def read_plan(path: Path) -> Experiment:
    """The record that goes with `read_results`."""
    members = _members(path)
    return _group(path, members)[0] if members else plan_with_own_names(read_experiment(path))


def _members(path: Path) -> list[Path]:
    if is_search(path):
        raise InputError(
            f"{path} holds the rounds of a search, whose trials are not scored. `report "
            "--experiment_dir` shows how each of its settings did"
        )
    return [member for member in experiments_at(path) if member != path]


def _group(folder: Path, members: list[Path]) -> tuple[Experiment, StoredResults]:
    rivals = [rival for member in members for rival in read_rivals(member)]
    if not rivals:
        raise InputError(f"{folder}: no submission of its experiments has finished yet")
    plan, first = _common_plan(rivals), rivals[0]
    empty = StoredResults(
        workloads={n: t for rival in reversed(rivals) for n, t in rival.targets().items()},
        submissions=[],
        studies=[],
        held_out=[name for name, workload in plan.workloads.items() if workload.held_out],
        suite=plan.rules.suite,
        tuning_ruleset=plan.rules.tuning_ruleset,
        clock=plan.rules.clock,
        is_group=True,
        folder=folder,
        trained_to_budget=all(rival.rules.train_to_budget for rival in rivals),
        warnings=[
            f"{member} is unfinished, and left out"
            for member in members
            if all(rival.origin != member for rival in rivals)
        ],
        commands=list(dict.fromkeys(c for rival in rivals for c in rival.results.commands)),
    )
    entries = named(list[Entry](rivals), [])
    results = replace(joined(plan, empty, entries), from_reference=[])
    for name, rival in zip(entries, rivals, strict=True):
        stored = rival.experiment.submissions[rival.submission]
        trials = min(stored.num_trials, plan.rules.num_tuning_trials)
        plan.submissions[name] = replace(stored, num_trials=trials)
    if plan.rules.clock == "time":
        paces = median_paces(results.studies)
        results.studies = [at_pace(study, paces.get(study.workload)) for study in results.studies]
    elif not plan.hardware:
        results.warnings.append(
            "these runs had different hardware, so their seconds do not compare"
        )
        for _, trial in results.trials():
            trial.wall_s = {}
    elif first.rules.clock == "time":
        results.warnings.append(
            "these runs are ranked by steps, since a machine's speed drifts and not all were "
            "timed beside the pace setter. --clock=time compares their seconds all the same"
        )
    return plan, results


def _common_plan(rivals: list[Rival]) -> Experiment:
    """Without submissions. Any member must admit any other, as with --against."""
    first = rivals[0]
    for rival in rivals:
        for one, other in ((first, rival), (rival, first)):
            for reason in objections(Experiment(one.rules, one.workloads), other):
                if one.origin != other.origin:
                    problem = f"{one.origin} cannot be ranked with {other.origin}: {reason}"
                    raise InputError(visible(f"{problem}. Move one of them out of the folder"))
    hardware = shared([rival.hardware for rival in rivals])
    is_one_run = all(rival.origin == first.origin for rival in rivals)
    is_paced = all(is_paced_on(rival, hardware) for rival in rivals)
    rules = replace(
        first.rules,
        clock=first.rules.clock if is_one_run or is_paced else "steps",
        num_tuning_trials=min(rival.rules.num_tuning_trials for rival in rivals),
    )
    workloads = {name: w for rival in reversed(rivals) for name, w in rival.workloads.items()}
    return Experiment(rules, workloads, hardware=hardware)
