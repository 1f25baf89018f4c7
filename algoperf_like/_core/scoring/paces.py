"""Seconds from several runs, brought to one pace of one machine."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from algoperf_like._core.records.experiment import Experiment
from algoperf_like._core.records.reference import Entry
from algoperf_like._core.records.results import StoredResults, Study, Trial
from algoperf_like._core.records.rivals import experiments_at
from algoperf_like._core.records.step_costs import StepCosts, read_step_costs, step_cost_file
from algoperf_like._core.records.trial import Outcome

_MOST_PARAMETERS = 10**8  # of which the pace setter keeps four copies beside a trial's


def can_be_paced(experiment: Experiment) -> bool:
    """Whether the pace setter can run beside its trials, so that later commands can meet them.

    Not where the rules score a cold start or set the budget in seconds, nor beside a large model.
    """
    rules = experiment.rules
    if rules.clock != "time" or rules.compile_on_clock or rules.setup_on_clock:
        return False
    return not any(
        workload.eval_period_s or (workload.parameter_count or 0) > _MOST_PARAMETERS
        for workload in experiment.workloads.values()
    )


def is_paced_on(entry: Entry, hardware: dict[str, Any] | None) -> bool:
    """Whether its own seconds serve: it ran on this hardware, beside the pace setter."""
    if entry.rules.clock != "time" or not hardware or entry.hardware != hardware:
        return False
    trials = [trial for study in entry.studies() for trial in study.trials]
    ran = (Outcome.REACHED, Outcome.OUT_OF_BUDGET, Outcome.BEATEN)
    return all(trial.pace_s for trial in trials if trial.outcome in ran)


def with_derived_seconds(
    experiment: Experiment, joined: StoredResults, entries: dict[str, Entry]
) -> StoredResults | None:
    """The entries' steps, at what each would cost beside the run's own trials, if that is known.

    The machine's speed differs from trial to trial, so all are brought to one pace.
    """
    if joined.folder is None or experiment.rules.clock != "time":
        return None
    hardware, costs = experiment.hardware, _step_costs(joined.folder, joined.workloads)
    paces = {  # as the pace setter was when it set the limit, unless it was timed since
        name: target.budget_s / target.step_budget
        for name, target in joined.workloads.items()
        if target.budget_s and target.step_budget
    } | median_paces([s for s in joined.studies if s.submission not in entries])
    priced = [name for name, entry in entries.items() if not is_paced_on(entry, hardware)]
    studies, overheads = [], defaultdict[str, dict[str, float]](dict)
    for study in joined.studies:
        pace_s = paces.get(study.workload)
        if study.submission in entries and not pace_s:
            return None
        if study.submission in priced:
            entry, known = entries[study.submission], costs[study.workload]
            measured = known.by_submission_hash.get(entry.submission_hash or "")
            cost = measured or known.shipped.get(entry.submission_hash or "")
            if not (cost and pace_s) or any(trial.resized for trial in study.trials):
                return None
            if not measured:
                overhead = math.log(cost / (entry.passes_per_step or 1))
                overheads[study.submission][study.workload] = abs(overhead)
            trials = [_priced(t, cost * pace_s, hardware) for t in study.trials]
            studies.append(replace(study, trials=trials))
        else:
            studies.append(at_pace(study, pace_s))
    shipped = {name: sum(of.values()) / len(joined.workloads) for name, of in overheads.items()}
    return replace(joined, studies=studies, derived=priced, shipped_costs=shipped)


def _step_costs(folder: Path, workloads: Iterable[str]) -> dict[str, StepCosts]:
    """By workload. Of several experiments in a folder, the first has the last word."""
    costs = {workload: StepCosts() for workload in workloads}
    for experiment in reversed(experiments_at(folder)):
        for workload, known in costs.items():
            found = read_step_costs(step_cost_file(experiment, workload))
            known.by_submission_hash |= found.by_submission_hash
            known.shipped |= found.shipped
    return costs


def across_sittings(results: StoredResults) -> tuple[StoredResults, list[str]]:
    """Each command's seconds at the pace of all, and the workloads on which that cannot be done.

    Within a command the submissions take turns, so one factor serves all of its trials.
    """
    timed: dict[str, dict[str | None, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    rivals = defaultdict(set)
    for study, trial in results.trials():
        if len(trial.curve.metric) and study.submission not in results.derived:
            timed[study.workload][trial.sitting].append(trial)
            rivals[study.workload].add(study.submission)
    common, unpaced, scaled = median_paces(results.studies), [], {}
    for workload, sittings in timed.items():
        if len(sittings) == 1:
            continue
        if all(trial.pace_s for trials in sittings.values() for trial in trials):
            for trials in sittings.values():
                pace_s = statistics.median(trial.pace_s or 0.0 for trial in trials)
                for trial in trials:
                    scaled[id(trial)] = _rescaled(
                        replace(trial, pace_s=pace_s), common.get(workload)
                    )
        elif len(rivals[workload]) > 1:
            unpaced.append(workload)
    studies = [replace(s, trials=[scaled.get(id(t), t) for t in s.trials]) for s in results.studies]
    return replace(results, studies=studies), unpaced


def median_paces(studies: list[Study]) -> dict[str, float]:
    """By workload, the pace setter's seconds per step beside these studies' trials."""
    beside: dict[str, list[float]] = defaultdict(list)
    for study in studies:
        beside[study.workload] += [t.pace_s for t in study.trials if t.pace_s and not t.disturbed]
    return {workload: statistics.median(paces) for workload, paces in beside.items() if paces}


def at_pace(study: Study, pace_s: float | None) -> Study:
    return replace(study, trials=[_rescaled(trial, pace_s) for trial in study.trials])


def _rescaled(trial: Trial, pace_s: float | None) -> Trial:
    if not (pace_s and trial.pace_s):
        return trial
    factor = pace_s / trial.pace_s
    curve = replace(trial.curve, seconds=trial.curve.seconds * factor)
    cut_at = trial.cut_at and trial.cut_at | {"time": trial.cut_at["time"] * factor}
    return replace(trial, curve=curve, cut_at=cut_at, pace_s=pace_s)


def _priced(trial: Trial, step_s: float, hardware: dict[str, Any] | None) -> Trial:
    curve = replace(trial.curve, seconds=trial.curve.steps * step_s)
    cut_at = trial.cut_at and trial.cut_at | {"time": trial.cut_at["steps"] * step_s}
    return replace(trial, curve=curve, cut_at=cut_at, hardware=hardware, disturbed=False, wall_s={})
