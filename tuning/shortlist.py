"""Choosing a few points that together serve many workloads, from few trials."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuning.plan import derive_seed
from tuning.points import draw_rounded_points
from tuning.search_space import Point, Range, SearchSpace

SCHEDULE_FACTOR = "schedule_factor"  # by convention, the schedule's length over the step hint

_SHARE_DRAWN_WIDELY = 5 / 8
_POINTS_NARROWED_TO = 4
_MARGIN = 0.1  # around those points, as a share of the wide range
_SPARE_POINTS = 2  # that go on to a next round, beyond those that the list needs
_STRETCH = 1.25
_LEAST_STRETCH = 1.05
_LEAST_COST_OF_A_MISS = 1.25  # in budgets


class Attempt(NamedTuple):
    """How a point did on a workload."""

    share_of_budget: float | None  # at which it met the target
    shortfall: float  # its best metric, signed so that lower is better; infinite if it diverged
    goal: float | None = None  # the target, signed alike


# (the round's name, points, workloads) -> each workload's attempts, in the order of the points
Trainer = Callable[[str, list[Point], list[str]], list[list[Attempt]]]


def costs(attempts: Sequence[Attempt]) -> list[float]:
    """The share of the budget that each point needed. A miss costs more, the wider it is.

    A miss is measured against the workload's median miss, so that unlike metrics can be added.
    """
    best = min(attempt.shortfall for attempt in attempts)
    gaps = [a.shortfall - (best if a.goal is None else a.goal) for a in attempts]
    usual = statistics.median([gap for gap in gaps if 0 < gap < math.inf] or [1.0])
    return [
        _LEAST_COST_OF_A_MISS + (gap / (gap + usual) if math.isfinite(gap) else 1.0)
        if attempt.share_of_budget is None
        else attempt.share_of_budget
        for attempt, gap in zip(attempts, gaps, strict=True)
    ]


def choose_points(attempts_by_workload: Sequence[Sequence[Attempt]], count: int) -> list[int]:
    """Indices of points: the best all-rounder, then each time the one that helps the list most.

    A study keeps only its best trial, so a point earns its place by serving the workloads that the
    earlier ones serve badly. Ties go to the point that is better on its own.
    """
    by_point = list(zip(*map(costs, attempts_by_workload), strict=True))
    chosen: list[int] = []

    def cost(index: int) -> tuple[float, float]:
        together = zip(*(by_point[i] for i in (*chosen, index)), strict=True)
        return sum(map(min, together)), sum(by_point[index])

    while len(chosen) < min(count, len(by_point)):
        chosen.append(min((i for i in range(len(by_point)) if i not in chosen), key=cost))
    return chosen


def narrowed(space: SearchSpace, points: Sequence[Point]) -> SearchSpace:
    """The part of each range that the points span, and a margin."""

    def around(name: str, wide: Range) -> Range:
        places = [wide.quantile(point[name]) for point in points]
        low, high = wide.at(min(places) - _MARGIN), wide.at(max(places) + _MARGIN)
        return Range(low, high, wide.log, wide.integer)

    entries = space.dimensions.items()
    return SearchSpace({n: around(n, e) if isinstance(e, Range) else e for n, e in entries})


def race(
    space: SearchSpace, workloads: list[str], tried: int, kept: int, seed: int, train: Trainer
) -> list[Point]:
    """The `kept` best of `tried` points, ranked. Only the promising ones meet every workload.

    Two heats use every third workload, since neighbours in a suite are alike. The first draws from
    the whole space, and the second from around the first one's best. After the final, a point that
    just missed tries again with a longer schedule, which random draws would seldom give it.
    """
    opener, *others = heats = workloads[::-3]
    finals = [name for name in workloads if name not in heats]

    def advance(name: str, field: list[_Entry], on: list[str], count: int) -> list[_Entry]:
        if on:
            results = zip(*train(name, [entry.point for entry in field], on), strict=True)
            field = [
                _Entry(r.point, r.attempts + new) for r, new in zip(field, results, strict=True)
            ]
        return _best(field, count)

    def heat(name: str, source: SearchSpace, count: int) -> list[_Entry]:
        points = draw_rounded_points(source, count, derive_seed(name, seed))
        field = [_Entry(point, ()) for point in points]
        field = advance(f"{name}_1", field, [opener], kept + _SPARE_POINTS)
        return advance(f"{name}_2", field, others, len(field))

    wide = tried if space.points else math.ceil(_SHARE_DRAWN_WIDELY * tried)
    field = heat("wide", space, wide)
    if tried > wide:
        leaders = [entry.point for entry in field[:_POINTS_NARROWED_TO]]
        field += heat("narrow", narrowed(space, leaders), tried - wide)
    lengths = space.dimensions.get(SCHEDULE_FACTOR)
    places = kept + _SPARE_POINTS - isinstance(lengths, Range)  # the longer point takes one
    field = advance("final", _best(field, places), finals, places)
    if isinstance(lengths, Range) and (point := _stretched(field, lengths.high)):
        field += advance("longer", [_Entry(point, ())], heats + finals, 1)
    return [entry.point for entry in _best(field, kept)]


class _Entry(NamedTuple):
    point: Point
    attempts: tuple[Attempt, ...]


def _best(field: list[_Entry], count: int) -> list[_Entry]:
    distinct = [r for i, r in enumerate(field) if all(r.point != s.point for s in field[:i])]
    by_workload = list(zip(*(entry.attempts for entry in distinct), strict=True))
    return [distinct[index] for index in choose_points(by_workload, count)]


def _stretched(field: list[_Entry], longest: float) -> Point | None:
    """The point that does best where at most one arrives, with a longer schedule."""
    by_workload = list(zip(*(entry.attempts for entry in field), strict=True))
    thin = [of for of in by_workload if sum(a.share_of_budget is not None for a in of) < 2]
    totals = map(sum, zip(*map(costs, thin or by_workload), strict=True))
    for _, entry in sorted(zip(totals, field, strict=True), key=lambda pair: pair[0]):
        if (length := entry.point[SCHEDULE_FACTOR]) * _LEAST_STRETCH < longest:
            return entry.point | {SCHEDULE_FACTOR: min(float(f"{length * _STRETCH:.3g}"), longest)}
    return None
