"""Seconds from several runs, brought to one pace of one machine."""

import statistics
from collections import defaultdict
from dataclasses import replace
from typing import Any

from algoperf_like._core.records.experiment import Experiment
from algoperf_like._core.records.reference import Entry
from algoperf_like._core.records.results import StoredResults, Study, Trial
from algoperf_like._core.records.rivals import experiments_at
from algoperf_like._core.records.step_costs import read_step_costs, step_cost_file
from algoperf_like._core.records.trial import Outcome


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
    hardware, costs = experiment.hardware, defaultdict[str, dict[str, float]](dict)
    for folder in reversed(experiments_at(joined.folder)):
        for workload in joined.workloads:
            costs[workload] |= read_step_costs(step_cost_file(folder, workload))
    paces = {  # as the pace setter was when it set the limit, unless it was timed since
        name: target.budget_s / target.step_budget
        for name, target in joined.workloads.items()
        if target.budget_s and target.step_budget
    } | median_paces([s for s in joined.studies if s.submission not in entries])
    priced = [name for name, entry in entries.items() if not is_paced_on(entry, hardware)]
    studies = []
    for study in joined.studies:
        pace_s = paces.get(study.workload)
        if study.submission in entries and not pace_s:
            return None
        if study.submission in priced:
            cost = costs[study.workload].get(entries[study.submission].submission_hash or "")
            if not (cost and pace_s) or any(trial.resized for trial in study.trials):
                return None
            trials = [_priced(t, cost * pace_s, hardware) for t in study.trials]
            studies.append(replace(study, trials=trials))
        else:
            studies.append(at_pace(study, pace_s))
    return replace(joined, studies=studies, derived=priced)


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
