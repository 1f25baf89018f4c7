"""The flags that `score` and `report` share: which results to read, and how to score them."""

from typing import TYPE_CHECKING

from absl import flags

from algoperf_like._core.cli.console import path_flag
from algoperf_like._core.cli.price_flags import define_price_flags
from algoperf_like._core.errors import InputError

if TYPE_CHECKING:
    from algoperf_like._core.api.leaderboard import Leaderboard

_OPTIONS = (
    "clock",
    "against",
    "integral",
    "best_trial",
    "held_out_seed",
    "allow_mixed_hardware",
    "price_per_hour",
    "price_table",
)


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
        "Score seconds or steps. Default: the clock that the trials ran by; with --against, steps.",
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
        "Rank the run by steps among stored results: `reference` for the baselines', or a folder "
        "like it.",
        flag_values=values,
    )


def leaderboard_from_flags(values: flags.FlagValues) -> "Leaderboard":
    from algoperf_like._core.api.leaderboard import score
    from algoperf_like._core.api.results import load_experiment, load_logs

    if bool(values.experiment_dir) == bool(values.submission_directory):
        raise InputError(
            "give either --experiment_dir, or --submission_directory with --suite for "
            "AlgoPerf's logs"
        )
    rules = values.suite, values.tuning_ruleset
    if values.experiment_dir:
        results = load_experiment(path_flag(values, "experiment_dir"), *rules)
    else:
        results = load_logs(path_flag(values, "submission_directory"), *rules)
    return score(results, **{name: getattr(values, name) for name in _OPTIONS})
