"""Flags whose values are `name=value` pairs, such as --hparams and --workload_config."""

import ast
import re
from typing import Any

from algoperf_like._core.errors import InputError

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_BEFORE_A_NAME = re.compile(r",(?=\s*[A-Za-z_][\w.]*\s*=)")


def parse_assignments(flag: str, texts: list[str]) -> dict[str, Any]:
    """Each text holds one or more pairs, with commas between them."""
    values: dict[str, Any] = {}
    for pair in (pair for text in texts for pair in _BEFORE_A_NAME.split(text)):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InputError(f"--{flag}: '{pair}' is not of the form name=value")
        if name in values:
            raise InputError(f"--{flag}: {name} is given twice")
        values[name] = parse_value(value)
    return values


def parse_value(text: str) -> Any:
    """A number, a truth value, a tuple, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text)
        value = tuple(value) if isinstance(value, list) else value
        hash(value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text
    return value
