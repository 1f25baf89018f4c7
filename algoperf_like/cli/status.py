"""Says how far an experiment is. It may still be running.

example:
  algoperf-like status --experiment_dir=runs/first
"""

from collections import Counter

from absl import flags

from algoperf_like.cli.console import path_flag, print_table
from algoperf_like.records.experiment import read_experiment
from algoperf_like.records.trial import CHECKPOINT_FOLDER, Outcome, read_result, trial_folder

_STATES = (*Outcome, "checkpointed", "to_run")
_CRASHES_SHOWN = 10


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("experiment_dir", None, "The folder that `run` writes to.", values)


def main(values: flags.FlagValues) -> int:
    folder = path_flag(values, "experiment_dir")
    experiment = read_experiment(folder)
    counts: dict[str, Counter[str]] = {name: Counter() for name in experiment.submissions}
    crashes = []
    for trial in experiment.planned_trials():
        place = trial_folder(folder, trial)
        if result := read_result(place):
            state = str(result.outcome)
            if result.outcome == Outcome.CRASHED:
                crashes.append(f"{place} crashed: {result.cause}")
        else:
            state = "checkpointed" if (place / CHECKPOINT_FOLDER).exists() else "to_run"
        counts[trial.submission][state] += 1

    total = sum(counts.values(), Counter[str]())
    finished = sum(total[outcome] for outcome in Outcome if outcome != Outcome.CRASHED)
    print(f"{finished} of {total.total()} trials have finished.\n")
    rows = [[name, *(str(count[state]) for state in _STATES)] for name, count in counts.items()]
    print_table(["submission", *_STATES], rows)
    if crashes:
        print("", *crashes[:_CRASHES_SHOWN], sep="\n")
    if finished < total.total() and experiment.commands:
        print("\nUnless it is still running, this goes on with the rest:")
        print(*(f"  {command}" for command in experiment.commands), sep="\n")
    return 0
