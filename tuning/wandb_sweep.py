"""Recognises a sweep of Weights & Biases, and words it in our grammar.

It is never used as it is, because its method and its metric would be ignored in silence.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

_SIGNS = {"value", "values", "distribution"}


def sweep_advice(raw: Any) -> str | None:
    """Returns a message with the translation, if `raw` is such a sweep or its parameters."""
    if not isinstance(raw, Mapping):
        return None
    parameters = raw.get("parameters")
    if not (isinstance(parameters, Mapping) and _holds_entries(parameters)):
        parameters = raw
        if not (_holds_entries(raw) and any(_SIGNS & entry.keys() for entry in raw.values())):
            return None
    entries = {str(name): _translated(entry) for name, entry in parameters.items()}
    advice = "this is a sweep of Weights & Biases."
    if known := {name: entry for name, entry in entries.items() if entry}:
        advice += f" As a search space in JSON, it is {json.dumps(known)}"
    if left := [name for name in entries if name not in known]:
        advice += (
            f" Nothing here is like its {', '.join(map(repr, left))}: give min, max and scaling, "
            "or feasible_points"
        )
    return advice


def _holds_entries(parameters: Mapping[Any, Any]) -> bool:
    """Whether it has hyperparameters, each with a dict of its own."""
    return bool(parameters) and all(isinstance(entry, Mapping) for entry in parameters.values())


def _translated(entry: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns None for what has no equal, such as a normal distribution or weighted values."""
    kind, keys = entry.get("distribution"), entry.keys() - {"distribution"}
    try:
        if keys in ({"value"}, {"values"}):
            values = entry["values"] if "values" in entry else [entry["value"]]
            return {"feasible_points": _plain(values, depth=2)}
        if keys != {"min", "max"}:
            return None
        low, high = _plain(entry["min"]), _plain(entry["max"])
        if kind == "log_uniform":  # whose ends are logarithms
            low, high = (float(f"{math.exp(end):.12g}") for end in (low, high))
    except (TypeError, OverflowError):
        return None
    if kind == "int_uniform" or (kind is None and type(low) is type(high) is int):
        return {"min": low, "max": high, "scaling": "linear", "type": "int"}
    if kind in (None, "uniform"):
        return {"min": low, "max": high, "scaling": "linear"}
    if kind in ("log_uniform", "log_uniform_values"):
        return {"min": low, "max": high, "scaling": "log"}
    return None


def _plain(value: Any, depth: int = 0) -> Any:
    """Returns it as JSON holds it. YAML takes 1e-4 for text."""
    if depth and isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    if not (value is None or isinstance(value, str | int | float)):
        raise TypeError(value)
    try:
        return float(value) if isinstance(value, str) and not value.isalpha() else value
    except ValueError:
        return value
