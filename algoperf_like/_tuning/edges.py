"""Best points at the end of a range, where a wider range might hold better ones."""

from collections.abc import Sequence

from algoperf_like._tuning.search_space import Point, Range, SearchSpace
from algoperf_like._tuning.shortlist import SCHEDULE_FACTOR

_VERY_END = 0.05  # of a range
_OUTER_PART = 0.25  # where the outermost of a study's few trials lies
_CHANCE_OF_A_FLUKE = 0.02


def edges(space: SearchSpace, best_points: Sequence[Point]) -> list[str]:
    """A phrase for each end of a range at which most of the best points lie."""
    found = []
    for name, entry in space.dimensions.items():
        if isinstance(entry, Range) and all(_holds(entry, p.get(name)) for p in best_points):
            places = [entry.quantile(point[name]) for point in best_points]
            if _crowd(places):
                found.append(f"{name} lies at the lower end of its range ({entry.low:g})")
            at_budget = name == SCHEDULE_FACTOR and entry.high >= 1  # no longer one could finish
            if not at_budget and _crowd([1 - place for place in places]):
                found.append(f"{name} lies at the upper end of its range ({entry.high:g})")
    return found


def _holds(entry: Range, value: object) -> bool:
    return isinstance(value, int | float) and entry.low <= value <= entry.high


def _crowd(distances: list[float]) -> bool:
    """Most at the very end, or more in the outer part than luck would put there."""
    from scipy.special import bdtrc

    total, outer = len(distances), sum(distance <= _OUTER_PART for distance in distances)
    if sum(distance <= _VERY_END for distance in distances) > total / 2:
        return True
    return outer > total / 2 and bdtrc(outer - 1, total, _OUTER_PART) <= _CHANCE_OF_A_FLUKE
