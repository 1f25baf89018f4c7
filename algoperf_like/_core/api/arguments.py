"""Checks of Python arguments. On the command line, absl has made them already."""

import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError, unknown
from algoperf_like._core.records.files import user_path

PathLike = str | os.PathLike[str]


def one_of(name: str, value: Any, allowed: Sequence[str | None]) -> Any:
    if value not in allowed:
        raise InputError(f"{name}: {unknown('value', str(value), filter(None, allowed))}")
    return value


def whole_number(name: str, value: Any) -> int:
    """As a plain int, since NumPy's cannot be stored."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return int(value)


def count(name: str, value: Any) -> int | None:
    if value is not None and (value := whole_number(name, value)) < 1:
        raise InputError(f"{name} must be a whole number of 1 or more, not {value}")
    return value


def as_path(name: str, value: PathLike) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a path, not {value!r}")
    return user_path(value)


def as_list(value: Any) -> list[Any]:
    """One thing or several. Text has commas between them, as in a flag."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]
