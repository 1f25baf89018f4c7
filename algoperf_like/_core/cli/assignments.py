"""Flags whose values are `name=value` pairs, such as --hparams and --workload_config."""

import ast
import json
import re
import warnings
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import frozen, parse_json
from algoperf_like._core.records.spelling import has_comma, shown

_WORDS = {"true": True, "false": False, "null": None, "none": None}
# Up to the next name, unless that stands within a value in quotes.
_PAIR = re.compile(r"""(?:=\s*'[^']*'|=\s*"[^"]*"|(?![,;\s][A-Za-z_][\w.]*\s*=).)+""", re.DOTALL)


def parse_assignments(flag: str, texts: list[str]) -> dict[str, Any]:
    """Each text holds one or more pairs, with commas, semicolons or spaces between them."""
    values: dict[str, Any] = {}
    pairs = (pair.strip(",; \t\r\n") for text in texts for pair in _PAIR.findall(text))
    for pair in filter(None, pairs):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InputError(f"--{flag}: {shown(pair)} is not of the form name=value")
        if name in values:
            raise InputError(f"--{flag}: {name} is given twice")
        if has_comma(value):
            raise InputError(
                f"--{flag}: the comma in {name}={value} is ambiguous. Write a number with a "
                f"decimal point and no thousands separator, or a pair as [{value}]"
            )
        values[name] = parse_value(value)
        if values[name] == value and value.startswith(("(", "[")):
            raise InputError(f"--{flag}: {name}: {shown(value)} is not a list of plain values")
    return values


def parse_value(text: str) -> Any:
    """A number, a truth value, a tuple, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        with warnings.catch_warnings(action="ignore"):  # about text that is nearly Python
            value = frozen(ast.literal_eval(text))
        hash(value)
        parse_json(json.dumps(value, allow_nan=False), "")  # it will be stored, and read back
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, InputError):
        return text
    return value
