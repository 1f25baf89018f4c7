"""Prints the leaderboard of an experiment or of AlgoPerf's logs, with intervals and verdicts.

examples:
  algoperf-like score --experiment_dir=runs/first
  algoperf-like score --experiment_dir=runs/first --against=reference
  algoperf-like score --submission_directory=logs --suite=algoperf_v0.5 --format=json
"""

from absl import flags

from algoperf_like._core.cli.scoring_flags import define_scoring_flags, leaderboard_from_flags


def define_flags(values: flags.FlagValues) -> None:
    define_scoring_flags(values)
    formats = ["table", "json", "csv", "markdown", "latex"]
    flags.DEFINE_enum("format", "table", formats, "How to print it.", flag_values=values)


def main(values: flags.FlagValues) -> int:
    print(leaderboard_from_flags(values).to_text(values.format))
    return 0
