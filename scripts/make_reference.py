"""Makes the reference leaderboard: python -m scripts.make_reference FOLDER [BASELINE ...]

The trials stay in FOLDER, so the same command resumes. Each entry is written as it finishes. Run it
on an idle machine: the entries hold seconds as well as steps.
"""

import argparse
import sys
from pathlib import Path

from algoperf_like._core.catalog import REFERENCE, builtin_submissions
from algoperf_like._core.cli.main import main as command
from algoperf_like._core.records.experiment import read_experiment
from algoperf_like._core.records.reference import entry_of, write_entry
from algoperf_like._core.submission import find_submission
from algoperf_like._tuning.points import RULESETS

ON_VARIANTS = ["nadamw", "muon", "soap", "schedule_free_adamw"]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `run`.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("baselines", nargs="*", default=list(builtin_submissions()))
    parser.add_argument("--rulesets", nargs="+", choices=RULESETS, default=RULESETS)
    parser.add_argument("--on_variants", nargs="*", default=ON_VARIANTS, metavar="BASELINE")
    parser.add_argument("--output", type=Path, default=REFERENCE)
    given, run_flags = parser.parse_known_args(arguments)
    jobs = [(name, ruleset, "none") for name in given.baselines for ruleset in given.rulesets]
    # Variants cost three times as much as their bases, so they come last.
    jobs += [(n, rule, "all") for n, rule, _ in jobs if n in given.on_variants and rule != "self"]
    for submission, ruleset, variants in jobs:
        source = find_submission(submission)
        name = source.path.stem
        folder = given.folder / ruleset / f"{name}_{source.hash[:8]}"  # an edit starts afresh
        flags = [f"--submission={submission}", f"--experiment_dir={folder}", "--suite=mini"]
        flags += [f"--tuning_ruleset={ruleset}", f"--variants={variants}", "--clock=steps"]
        if status := command(["run", *flags, "--nokeep_weights", *run_flags]):
            return status
        if variants == "all" or not _awaits_variants(folder):
            print(f"wrote {write_entry(given.output, entry_of(folder, name))}", flush=True)
    return 0


def _awaits_variants(folder: Path) -> bool:
    """An earlier command planned them, after it wrote the entry of the bases."""
    return any(w.base != name for name, w in read_experiment(folder).workloads.items())


if __name__ == "__main__":
    sys.exit(main())
