"""Checks of Python arguments. On the command line, absl has made them already."""

import json
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError, unknown
from algoperf_like._core.records.files import frozen, user_path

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


def truth(name: str, value: Any) -> bool:
    """Text such as "false" would count as true."""
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return value


def config_changes(value: Mapping[str, Any] | None) -> dict[str, Any]:
    example = "as in {'model.width': 32}"
    if not isinstance(value, Mapping | None):
        raise InputError(f"workload_config must be a dict, {example}, not {value!r}")
    try:
        changes = frozen(json.loads(json.dumps(list((value or {}).items()), allow_nan=False)))
        hash(changes)
    except (TypeError, ValueError):
        raise InputError(
            f"workload_config must hold dotted keys and plain values, {example}"
        ) from None
    return {str(key): changed for key, changed in changes}


def as_path(name: str, value: PathLike) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a path, not {value!r}")
    return user_path(value)


def as_list(value: Any) -> list[Any]:
    """One thing or several. Text has commas between them, as in a flag."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]
