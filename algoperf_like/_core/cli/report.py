"""Writes report.html, one page that needs no network, and its figures as SVG files for papers.

example:
  algoperf-like report --experiment_dir=runs/first
"""

import shlex
from pathlib import Path

from absl import flags

from algoperf_like._core.cli.console import PROGRAM, path_flag
from algoperf_like._core.cli.scoring_flags import (
    define_scoring_flags,
    leaderboard_from_flags,
    print_warnings,
)
from algoperf_like._core.errors import InputError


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
    folder = _output_folder(values)
    board = leaderboard_from_flags(values)
    print_warnings(board)

    from algoperf_like._core.report.page import write_report

    given = [values[name].serialize() for name in values if values[name].present]
    print(write_report(board, folder, shlex.join([PROGRAM, "report", *given])))
    return 0


def _output_folder(values: flags.FlagValues) -> Path:
    if not values.output_dir:
        return path_flag(values, "experiment_dir") if values.experiment_dir else Path()
    folder = path_flag(values, "output_dir")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--output_dir: {folder} is a file, not a folder")
    return folder
