"""What `measure` and `ablate` share: flags that are lists of values."""

from typing import Any, TypeVar

from absl import flags

from algoperf_like._core.errors import InputError

Value = TypeVar("Value")


def counts_flag(values: flags.FlagValues, name: str) -> list[int]:
    texts: Any = values[name].value
    for text in texts:
        if not text.isdecimal() or not int(text):
            raise InputError(f"--{name}: '{text}' is not a whole number above 0")
    return distinct(name, [int(text) for text in texts])


def distinct(flag: str, levels: list[Value]) -> list[Value]:
    for level in levels:
        if levels.count(level) > 1:
            raise InputError(f"--{flag}: {level} is given twice")
    return levels
