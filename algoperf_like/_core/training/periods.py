"""Finds a period that is a fraction, so that `step % period == 0` would next to never hold."""

import math

from jax.extend import core

from algoperf_like._core.errors import InputError
from algoperf_like._core.training.links import Value, links
from algoperf_like._core.training.rewriting import uses_primitive
from algoperf_like._tuning.search_space import Point

_KEEP_A_NUMBER = ("pass", "convert_element_type")
_KEEP_A_REMAINDER = (*_KEEP_A_NUMBER, "select_n")


def fractions(point: Point) -> Point:
    """The values that could be mistaken for a period."""
    return {name: value for name, value in point.items() if _is_fraction(value)}


def refuse_fractional_periods(update: core.Jaxpr, point: Point) -> None:
    """Raises InputError if a remainder by a constant fraction is tested for equality."""
    if not uses_primitive(update, {"rem"}):
        return
    # For each value, the fraction that it is, or that it is a remainder by.
    periods: dict[Value, float] = {}
    remainders: dict[Value, float] = {}
    unsigned: set[Value] = set()  # JAX's % itself compares these with 0, to correct their sign
    for link in links(update):
        for source in link.sources:
            is_number = isinstance(source.atom, core.Literal) and source.aval.shape == ()
            if is_number and source.aval.dtype.kind == "f" and _is_fraction(float(source.atom.val)):
                periods[source] = float(source.atom.val)
        period = next((remainders[s] for s in link.sources if s in remainders), None)
        if link.name in _KEEP_A_NUMBER and link.sources[0] in periods:
            periods[link.targets[0]] = periods[link.sources[0]]
        elif link.name == "rem" and link.sources[1] in periods:
            remainders[link.targets[0]] = periods[link.sources[1]]
            unsigned.add(link.targets[0])
        elif period and link.name in _KEEP_A_REMAINDER:
            remainders[link.targets[0]] = period
        elif period and link.name in (("eq",) if link.sources[0] in unsigned else ("eq", "ne")):
            names = (name for name, v in fractions(point).items() if abs(v / period - 1) < 1e-6)
            raise InputError(
                f"{next(names, 'a period in update')} is {period:.4g}, but it counts steps, so it "
                'must be a whole number. Add "type": "int" to its range'
            )


def _is_fraction(value: object) -> bool:
    return isinstance(value, float) and 1 < value < math.inf and not value.is_integer()
