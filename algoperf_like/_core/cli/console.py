"""What every command shares in reading its flags and printing tables."""

import shlex
from pathlib import Path

from absl import flags

from algoperf_like._core.errors import InputError, visible
from algoperf_like._core.records.files import user_path

PROGRAM = "algoperf-like"


def path_flag(values: flags.FlagValues, name: str) -> Path:
    """A required path. The shell leaves a `~` after `=` alone, so it is expanded here."""
    if not values[name].value:
        raise InputError(f"--{name} is required")
    return user_path(str(values[name].value))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    cells = [list(map(visible, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def given_flags(values: flags.FlagValues) -> dict[str, list[str]]:
    """Each flag that was given, as the arguments that would give it again."""
    given = (values[name] for name in values if values[name].present)
    return {
        flag.name: text.splitlines() if isinstance(flag, flags.MultiFlag) else [text]
        for flag in given
        if (text := flag.serialize())
    }


def command_line(name: str, given: dict[str, list[str]]) -> str:
    return shlex.join([PROGRAM, name, *(word for words in given.values() for word in words)])
