"""Writes report.html, one page that needs no network, and figures and tables for papers.

The figures go to report_figures/ as SVG and PDF, and the tables to report_tables/ as LaTeX.

example:
  algoperf-like report --experiment_dir=runs/first
"""

from absl import flags

from algoperf_like._core.cli.console import command_line, given_flags
from algoperf_like._core.cli.scoring_flags import define_scoring_flags, leaderboard_from_flags


def define_flags(values: flags.FlagValues) -> None:
    define_scoring_flags(values)
    flags.DEFINE_string(
        "output_dir",
        None,
        "Where to write. Default: the experiment's folder, or for AlgoPerf's logs the working "
        "directory.",
        flag_values=values,
    )


def main(values: flags.FlagValues) -> int:
    from algoperf_like._core.api.leaderboard import write_report_for

    command = command_line("report", given_flags(values))
    print(write_report_for(leaderboard_from_flags(values), values.output_dir, command))
    return 0
