"""Whether a run met the same conditions as the stored results that it is to be ranked among."""

from collections.abc import Iterator
from dataclasses import fields

from algoperf_like._core.errors import InputError, visible
from algoperf_like._core.records.experiment import Experiment, Rules, WorkloadEntry
from algoperf_like._core.records.reference import Entry
from algoperf_like._core.records.results import listed
from algoperf_like._core.records.rivals import Rival

# These change neither the problem nor the steps that it takes, or are checked otherwise.
_FREE_RULES = (
    "clock",
    "rng_seed",
    "num_tuning_trials",
    "stop_beaten",
    "dispatch",
    "resolution",
    "train_to_budget",
)
_TERMS = ("metric", "higher_is_better", "validation_target", "step_budget", "workload_hash")


def check_admitted(experiment: Experiment, entries: list[Entry]) -> None:
    """All that the plan can show, so that `run` can refuse before it trains."""
    for entry in entries:
        for reason in objections(experiment, entry):
            raise refusal(entry, reason)


def refusal(entry: Entry, reason: str) -> InputError:
    return InputError(visible(f"--against: {owner(entry)} does not admit this run: {reason}"))


def owner(entry: Entry) -> str:
    return str(entry.origin) if isinstance(entry, Rival) else "the reference"


def not_run(entry: Entry) -> str:
    return f"which {owner(entry)}'s {entry.submission} did not run"


def objections(experiment: Experiment, entry: Entry) -> Iterator[str]:
    who = owner(entry)
    for rule in (field.name for field in fields(Rules) if field.name not in _FREE_RULES):
        ours, theirs = getattr(experiment.rules, rule), getattr(entry.rules, rule)
        if ours != theirs:
            yield f"its {rule} is {ours or 'not set'}, and {who}'s is {theirs or 'not set'}"
    for name, submission in experiment.submissions.items():
        if submission.num_trials > (allowed := entry.rules.num_tuning_trials):
            yield f"{name} has {submission.num_trials} trials a study, and {who} {allowed}"
    for name, workload in experiment.workloads.items():
        if name in entry.workloads:
            yield from _workload_objections(name, workload, entry)
        elif workload.held_out or workload.base not in experiment.workloads.keys() - {name}:
            yield f"it is scored on {name}, {not_run(entry)}"


def _workload_objections(name: str, workload: WorkloadEntry, entry: Entry) -> Iterator[str]:
    stored, who = entry.workloads[name], owner(entry)
    # Their values are in the workload's hash.
    if changed := sorted(workload.overrides.keys() ^ stored.overrides.keys()):
        yield f"--workload_config changed {listed(changed)} of {name} for one of the two"
    if drift := workload.drift or stored.drift:
        yield f"{name} did not behave as it did for {who}: {drift}"
    for term in _TERMS:
        ours, theirs = getattr(workload, term), getattr(stored, term)
        if term == "workload_hash" and workload.identity and stored.identity:
            yield from (
                f"{name} differs in its {p} for {who}" for p in workload.differences(stored)
            )
        elif ours != theirs and ours is not None:  # a target that the run has yet to set
            yield (
                f"{name} has {term} {ours}, and had {theirs} for {who}'s {entry.submission}. "
                "The workload or its target changed between the two"
            )
