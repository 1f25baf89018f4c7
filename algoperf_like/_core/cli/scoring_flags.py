"""The flags that `score` and `report` share: which results to read, and how to score them."""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from algoperf_like._core.catalog import SUBMISSIONS
from algoperf_like._core.cli.console import path_flag, warn
from algoperf_like._core.cli.price_flags import define_price_flags, prices_from_flags
from algoperf_like._core.errors import InputError
from algoperf_like._core.suite import load_suite, suite_names

if TYPE_CHECKING:
    from algoperf_like._core.records.algoperf_logs import LogRules
    from algoperf_like._core.records.reference import Entry
    from algoperf_like._core.records.results import Results
    from algoperf_like._core.scoring.leaderboard import Leaderboard, Options

REFERENCE_FOLDER = SUBMISSIONS / "reference"


def define_scoring_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("experiment_dir", None, "A folder made by `run`.", flag_values=values)
    flags.DEFINE_string(
        "submission_directory",
        None,
        "AlgoPerf's logs instead: a folder with one folder per submission. Needs --suite.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "suite", None, "Whose targets the logs meet, such as algoperf_v0.5.", flag_values=values
    )
    flags.DEFINE_enum(
        "tuning_ruleset",
        None,
        ["external", "self"],
        "The ruleset of the logs. Default: external.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "clock",
        None,
        ["time", "steps"],
        "Score seconds or steps. Default: the clock that the trials ran by.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "integral",
        "exact",
        ["exact", "grid"],
        "The area under the profile: exact, or on AlgoPerf's 100-point grid.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "best_trial",
        "fastest",
        ["fastest", "earliest_evaluation"],
        "A study's best trial: the fastest, as AlgoPerf's rules say, or the one that needs the "
        "fewest evaluations, as its code does.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "held_out_seed",
        None,
        "Draw one held-out variant per workload, among the variants that were run. A workload "
        "then counts only if its held-out variant is solved too.",
        flag_values=values,
    )
    flags.DEFINE_boolean(
        "allow_mixed_hardware",
        False,
        "Compare seconds even if the trials ran on different hardware.",
        flag_values=values,
    )
    define_against_flag(values)
    define_price_flags(values)


def define_against_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "against",
        None,
        "Rank the run among stored results: `reference` for the baselines', or a folder like it.",
        flag_values=values,
    )


def chosen_reference(against: str, tuning_ruleset: str) -> "list[Entry]":
    from algoperf_like._core.records.reference import read_reference

    folder = REFERENCE_FOLDER if against == "reference" else Path(against).expanduser()
    if against != "reference" and not folder.is_dir():
        raise InputError(f"--against: '{against}' is neither `reference` nor a folder")
    if not (entries := read_reference(folder, tuning_ruleset)):
        raise InputError(
            f"--against: {folder} holds no results for --tuning_ruleset={tuning_ruleset}. Train "
            "rivals beside yours instead, as in --submission=my_optimizer.py,nadamw"
        )
    return entries


def ranked(results: "Results", options: "Options", against: str | None) -> "Leaderboard":
    from algoperf_like._core.records.experiment import read_experiment
    from algoperf_like._core.scoring.leaderboard import score
    from algoperf_like._core.scoring.reference import score_against

    if not against:
        return score(results, options)
    if results.folder is None:
        raise InputError("--against ranks an --experiment_dir, and not AlgoPerf's logs")
    entries = chosen_reference(against, results.tuning_ruleset)
    return score_against(read_experiment(results.folder), results, entries, options)


def leaderboard_from_flags(values: flags.FlagValues) -> "Leaderboard":
    from algoperf_like._core.scoring.leaderboard import Options

    options = Options(
        values.clock,
        values.integral,
        values.best_trial,
        values.held_out_seed,
        values.allow_mixed_hardware,
        prices=prices_from_flags(values),
    )
    return ranked(_read_results(values), options, values.against)


def print_warnings(board: "Leaderboard") -> None:
    from algoperf_like._core.report.words import visible

    for warning in board.warnings:
        warn(visible(warning))


def _read_results(values: flags.FlagValues) -> "Results":
    from algoperf_like._core.records.algoperf_logs import read_algoperf_logs
    from algoperf_like._core.records.experiment_results import read_experiment_results

    if bool(values.experiment_dir) == bool(values.submission_directory):
        raise InputError(
            "give either --experiment_dir, or --submission_directory with --suite for "
            "AlgoPerf's logs"
        )
    if values.submission_directory:
        return read_algoperf_logs(path_flag(values, "submission_directory"), _log_rules(values))
    results = read_experiment_results(path_flag(values, "experiment_dir"))
    for name, stored in (("suite", results.suite), ("tuning_ruleset", results.tuning_ruleset)):
        if values[name].value not in (None, stored):
            raise InputError(
                f"--{name}={values[name].value}: the experiment was run with {stored or 'none'}, "
                "and is scored by its own rules. Leave the flag out"
            )
    return results


def _log_rules(values: flags.FlagValues) -> "LogRules":
    from algoperf_like._core.records.algoperf_logs import LogRules
    from algoperf_like._core.records.results import Target

    suite = load_suite(values.suite)
    if not suite.published:
        suites = " or ".join(name for name in suite_names() if load_suite(name).published)
        raise InputError(
            f"--submission_directory needs a --suite with published targets: {suites}. "
            "For a folder made by `run`, use --experiment_dir"
        )
    ruleset = values.tuning_ruleset or "external"
    targets = {
        name: Target(w["base"], w["metric"], w["higher_is_better"], w["validation_target"])
        for name, w in suite.published.items()
        if w["base"] in suite.workloads
    }
    num_trials = suite.num_tuning_trials if ruleset == "external" else 1
    return LogRules(values.suite, ruleset, targets, suite.held_out, suite.num_studies, num_trials)
