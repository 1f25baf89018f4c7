"""Other people's experiments, packed or not, read as entries that a run can be ranked among."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.experiment import EXPERIMENT_FILE, Experiment, read_experiment
from algoperf_like._core.records.experiment_results import read_experiment_results
from algoperf_like._core.records.files import is_there
from algoperf_like._core.records.identity import CODE
from algoperf_like._core.records.own_names import plan_with_own_names, results_with_own_names
from algoperf_like._core.records.pack_file import PACK_SUFFIX, read_pack
from algoperf_like._core.records.reference import Entry, shared
from algoperf_like._core.records.results import StoredResults, Study, read_hparams
from algoperf_like._core.records.trial import Outcome, read_result, trial_folder


@dataclass(frozen=True, kw_only=True)
class Rival(Entry):
    """A submission of another experiment. It has whole trials, where an entry has their ends."""

    origin: Path
    experiment: Experiment
    results: StoredResults  # of its whole experiment

    def studies(self) -> list[Study]:
        return [study for study in self.results.studies if study.submission == self.submission]

    def seed_of(self, study: Study) -> int:
        number = int(study.name.removeprefix("study_"))
        return self.experiment.seed_of(self.submission, study.workload, number)


def is_experiment(path: Path) -> bool:
    """Whether it is an experiment's folder or a pack. Any other plain file is refused."""
    if is_there(path) and path.is_file() and EXPERIMENT_FILE not in read_pack(path):
        raise InputError(f"{path} is no packed experiment: it has no {EXPERIMENT_FILE}")
    return is_there(path / EXPERIMENT_FILE)


def experiments_at(path: Path) -> list[Path]:
    """The experiment that `path` is, or else the packs and experiments that lie in that folder."""
    if is_experiment(path):
        return [path]
    found = [
        inner
        for inner in sorted(path.glob("[!.]*"))
        if (inner.name.endswith(PACK_SUFFIX) or inner.is_dir()) and is_experiment(inner)
    ]
    return [inner for inner in found if not _is_pack_of_a_neighbour(inner)]


def _is_pack_of_a_neighbour(pack: Path) -> bool:
    """`pack` puts its file beside the folder. A colleague's of that name has other trials."""
    folder = pack.with_name(pack.name.removesuffix(PACK_SUFFIX))
    if folder == pack or not is_there(folder / EXPERIMENT_FILE):
        return False
    return all(
        (packed := read_result(trial_folder(pack, trial))) is None
        or packed.outcome == Outcome.CRASHED  # which may have been trained again since
        or packed == read_result(trial_folder(folder, trial))
        for trial in read_experiment(pack).planned_trials()
    )


def read_rivals(path: Path) -> list[Rival]:
    """The submissions of an experiment whose studies have all ended."""
    experiment, results = read_experiment(path), read_experiment_results(path)
    results = results_with_own_names(experiment, results)
    experiment = plan_with_own_names(experiment)
    unfinished = {study.submission for study in results.studies if not study.finished}
    begun = {study.submission for study in results.studies}
    names = [name for name in results.submissions if name in begun - unfinished]
    results.warnings += [f"{name} is unfinished, and left out" for name in sorted(unfinished)]
    for _, trial in results.trials():
        read_hparams(trial)  # now, while its pack is at hand
        if not (trial.sitting or trial.pace_s):  # an earlier release stored no command
            trial.sitting = str(path)
    return [_rival(path, experiment, results, name) for name in names]


def _rival(path: Path, experiment: Experiment, results: StoredResults, name: str) -> Rival:
    stored = experiment.submissions[name]
    trials = [trial for study, trial in results.trials() if study.submission == name]
    machines: list[Any] = [trial.hardware for trial in trials if len(trial.curve.metric)]
    return Rival(
        name,
        stored.search_space,
        experiment.rules,
        shared(machines or [None]),
        shared([trial.passes_per_step for trial in trials] or [None]),
        {w: experiment.workloads[w] for w in stored.workloads if w in results.workloads},
        trials={},
        submission_hash=stored.submission_hash,
        code_hash=stored.identity.get(CODE),
        tuning=stored.tuning,
        sweeps=stored.sweeps,
        origin=path,
        experiment=experiment,
        results=results,
    )
