"""Prints the leaderboard of an experiment or of AlgoPerf's logs, with intervals and verdicts.

examples:
  algoperf-like score --experiment_dir=runs/first
  algoperf-like score --experiment_dir=runs/first --against=reference
  algoperf-like score --submission_directory=logs --suite=algoperf_v0.5 --format=json
"""

from pathlib import Path

from absl import flags

from algoperf_like._core.cli.scoring_flags import (
    define_scoring_flags,
    leaderboard_from_flags,
    print_warnings,
    ranked,
)


def define_flags(values: flags.FlagValues) -> None:
    define_scoring_flags(values)
    formats = ["table", "json", "csv", "markdown", "latex"]
    flags.DEFINE_enum("format", "table", formats, "How to print it.", flag_values=values)


def main(values: flags.FlagValues) -> int:
    from algoperf_like._core.report.exports import FORMATS

    board = leaderboard_from_flags(values)
    print_warnings(board)
    print(FORMATS[values.format](board))
    return 0


def print_leaderboard(
    folder: Path, allow_mixed_hardware: bool = False, against: str | None = None
) -> None:
    """What `score --experiment_dir=folder` prints."""
    from algoperf_like._core.records.experiment_results import read_experiment_results
    from algoperf_like._core.report.terminal import as_table
    from algoperf_like._core.scoring.leaderboard import Options

    options = Options(allow_mixed_hardware=allow_mixed_hardware)
    board = ranked(read_experiment_results(folder), options, against)
    print_warnings(board)
    print(as_table(board))
