"""A user's submission that is stored under a baseline's name is scored under another.

It would otherwise become the yardstick, and be cited as that baseline.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

from algoperf_like._core.records.experiment import OWN_SUFFIX, Experiment, SubmissionEntry, Tuning
from algoperf_like._core.records.files import read_json
from algoperf_like._core.records.identity import content_hash
from algoperf_like._core.records.results import StoredResults


def plan_with_own_names(experiment: Experiment) -> Experiment:
    """Returns the record for scoring. Its names are no longer all those of folders."""
    names = _own_names(experiment)
    entries = {names.get(name, name): entry for name, entry in experiment.submissions.items()}
    return replace(experiment, submissions=entries)


def results_with_own_names(experiment: Experiment, results: StoredResults) -> StoredResults:
    """Returns an experiment's results under the names that `plan_with_own_names` gives."""
    names = _own_names(experiment)
    by_submission = {
        field: {names.get(name, name): item for name, item in value.items()}
        for field, value in vars(results).items()
        if isinstance(value, dict) and field != "workloads"
    }
    for name in names:  # whose list an earlier release may have taken for the baseline's
        if results.tuning.get(name) == Tuning.SEARCHED_BEFORE:
            by_submission["tuning"][names[name]] = Tuning.LIST
    return replace(
        results,
        submissions=[names.get(name, name) for name in results.submissions],
        studies=[
            replace(s, submission=names.get(s.submission, s.submission)) for s in results.studies
        ],
        **by_submission,  # type: ignore[arg-type]
    )


def _own_names(experiment: Experiment) -> dict[str, str]:
    names = {}
    for name, entry in experiment.submissions.items():
        if _borrows_its_name(name, entry):
            names[name] = name + OWN_SUFFIX
            while names[name] in experiment.submissions:
                names[name] += OWN_SUFFIX
    return names


def _borrows_its_name(name: str, entry: SubmissionEntry) -> bool:
    if entry.is_baseline is not None:
        return not entry.is_baseline
    texts = released_texts().get(name.casefold(), [])
    hashes = [content_hash(text, entry.given_space) for text in texts]
    return bool(hashes and entry.submission_hash) and entry.submission_hash not in hashes


@cache
def released_texts() -> dict[str, list[str]]:
    """The hashes of the baselines' files in the releases that did not store `is_baseline`."""
    return read_json(Path(__file__).with_name("released_baselines.json"))
