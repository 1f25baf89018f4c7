"""What every command shares in reading paths and printing tables."""

from pathlib import Path

from absl import flags

from algoperf_like._core.errors import InputError

PROGRAM = "algoperf-like"


def path_flag(values: flags.FlagValues, name: str) -> Path:
    """A required path. The shell leaves a `~` after `=` alone, so it is expanded here."""
    if not values[name].value:
        raise InputError(f"--{name} is required")
    return Path(str(values[name].value)).expanduser()


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
