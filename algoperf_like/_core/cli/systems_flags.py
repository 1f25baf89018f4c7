"""What `measure` and `ablate` share: lists of values, and workers that no single flag describes."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from absl import flags

from algoperf_like._core.cli.device_flags import define_device_flags
from algoperf_like._core.cli.training import started_runner
from algoperf_like._core.errors import InputError
from algoperf_like._core.suite import Suite

if TYPE_CHECKING:
    from algoperf_like._core.running.runner import Runner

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


def runner_with(suite: Suite, **device_flags: Any) -> AbstractContextManager["Runner"]:
    """The runner that `run` would start with these flags."""
    values = flags.FlagValues()
    define_device_flags(values)
    values.mark_as_parsed()
    for name, value in device_flags.items():
        setattr(values, name, value)
    return started_runner(values, suite)
