"""The one scorer. Every table, export and plot shows a Leaderboard and computes no score itself."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from algoperf_like._core.contracts.catalog import builtin_submissions
from algoperf_like._core.contracts.suite import load_suite, suite_names
from algoperf_like._core.errors import InputError, unknown
from algoperf_like._core.records.experiment import Tuning
from algoperf_like._core.records.prices import Prices
from algoperf_like._core.records.results import StoredResults, listed
from algoperf_like._core.scoring import caveats, conditions
from algoperf_like._core.scoring.caveats import Caveat, Kind
from algoperf_like._core.scoring.effective import log_effective_times, log_worst
from algoperf_like._core.scoring.intervals import score_intervals, spread_of, time_intervals
from algoperf_like._core.scoring.official_hardware import other_hardware
from algoperf_like._core.scoring.paces import across_sittings
from algoperf_like._core.scoring.profile import (
    Robustness,
    ScoringRule,
    ranks,
    ranks_without,
    robustness,
)
from algoperf_like._core.scoring.speedups import (
    PRICING_ERROR,
    SEARCH_LUCK,
    SHIPPED_COST_ERROR,
    SWEEP_LUCK,
    Evidence,
    Speedup,
    speedups,
)
from algoperf_like._core.scoring.subset import asked_of_all, subset, with_sound_targets
from algoperf_like._core.scoring.times import Quality, StudyTimes, median, quality, study_times
from algoperf_like._core.scoring.track import track_verdicts
from algoperf_like._core.scoring.unfinished import finished_part
from algoperf_like._tuning.plan import draw_held_out

BASELINES = ("adamw", "nadamw")  # over the first that is there, every speed-up is given

Interval = tuple[float, float]


@dataclass(frozen=True)
class Options:
    clock: str | None = None  # by default, the one that the trials ran by
    integral: str = "exact"
    best_trial: str = "fastest"
    held_out_seed: int | None = None
    allow_mixed_hardware: bool = False
    prices: Prices = field(default_factory=Prices)
    steps_only: bool = False  # some of the seconds are of another machine
    submission: tuple[str, ...] = ()  # rank only these
    workload: tuple[str, ...] = ()  # and only on these
    subject: str | None = None
    flags: tuple[str, ...] = ()  # that ask for this ranking again


@dataclass(frozen=True)
class Time:
    """One submission's time to one target, before any held-out or 4x rule. A miss is inf."""

    median: float
    interval: Interval | None
    studies: list[float]  # empty if the workload was not run
    is_bound: bool  # a trial that was cut short could have lowered the median
    disturbed: bool = False  # other load slowed a study, so the figures are left out


@dataclass(frozen=True)
class Standing:
    """One submission's row."""

    name: str
    rank: int
    score: float
    interval: Interval | None
    times: dict[str, dict[str, Time]]  # by clock, then workload
    ratios: dict[str, float]  # to the pool's best on each base, after every rule
    passes_per_step: list[int]  # the different counts that its trials recorded
    robustness: Robustness
    speedups: dict[str, Speedup]  # over the baseline, by clock. Empty for the baseline itself
    quality: dict[str, Quality]  # by workload


@dataclass(frozen=True)
class Comparison:
    """One pair, head to head."""

    submission: str
    rival: str
    speedup: Speedup  # on every scored workload
    in_steps: Speedup | None  # beside one in seconds
    workloads: list[str]  # the bases that both solve
    only_submission: list[str]
    only_rival: list[str]
    neither: list[str]

    def reversed(self) -> "Comparison":
        return replace(
            self,
            submission=self.rival,
            rival=self.submission,
            speedup=self.speedup.reversed(),
            in_steps=self.in_steps and self.in_steps.reversed(),
            only_submission=self.only_rival,
            only_rival=self.only_submission,
        )


@dataclass(frozen=True)
class Ranking:
    results: StoredResults
    options: Options
    clocks: list[str]  # the scored one, then the other if its figures are comparable
    bases: list[str]
    standings: list[Standing]  # best first
    comparisons: list[Comparison]  # each led by the one that ranks higher
    caveats: list[Caveat]
    baseline: str
    by_score: bool  # ordered by AlgoPerf's score, and not by the speed-up
    omitted: list[str]  # the workloads and submissions that were not asked for

    @property
    def clock(self) -> str:
        return self.clocks[0]

    @property
    def names(self) -> list[str]:
        return [standing.name for standing in self.standings]

    @property
    def held_out(self) -> list[str]:
        """The variants that count in the score."""
        return [name for name in self.results.base_of_variants() if name in self.results.held_out]

    @property
    def warnings(self) -> list[str]:
        return [str(caveat) for caveat in self.caveats if caveat.kind.is_warning]

    def has(self, kind: Kind) -> bool:
        return any(caveat.kind == kind for caveat in self.caveats)

    @cached_property
    def own(self) -> list[str]:
        """The user's submissions, best first. A baseline is one only if it is all that they ran."""
        stored, builtin = self.results.from_reference, builtin_submissions()
        here = [name for name in self.names if name not in stored]
        own = [name for name in here if name not in builtin] or (here if stored else [])
        return own if self.results.is_experiment and not self.results.is_group else []

    @cached_property
    def subject(self) -> str | None:
        """Whom the output is about: the best of the user's own, unless they chose."""
        rivalled = [name for name in self.own if name != self.baseline] or self.own
        return self.options.subject or next(iter(rivalled), None)

    @cached_property
    def pairs(self) -> list[Comparison]:
        """The comparisons from the user's side: theirs come first, and their name leads each."""
        order = dict.fromkeys(self.names, 2) | dict.fromkeys(self.own, 1)
        order |= dict.fromkeys(self.results.from_reference, 3)
        order |= {self.subject: 0} if self.subject else {}
        led = (
            p.reversed() if order[p.rival] < order[p.submission] else p for p in self.comparisons
        )
        return sorted(led, key=lambda pair: order[pair.submission])

    def standing(self, name: str) -> Standing:
        return self.standings[self.names.index(name)]

    def comparison(self, name: str, rival: str) -> Comparison:
        pair = next(p for p in self.comparisons if {p.submission, p.rival} == {name, rival})
        return pair if pair.submission == name else pair.reversed()

    def solved(self, standing: Standing) -> list[str]:
        times = standing.times[self.clock]
        return [name for name in self.bases if math.isfinite(times[name].median)]


def score(
    results: StoredResults,
    options: Options,
    known: Sequence[Caveat] = (),
    planned: Collection[str] = (),
) -> Ranking:
    """Ranks the submissions, by speed-up or by AlgoPerf's score. See docs/scoring.md.

    A caller that has joined or trimmed the results gives the caveats that are `known` from that,
    and the workloads that were `planned` before.
    """
    suite = load_suite(results.suite if results.suite in suite_names() else None)
    left_out = [name for name in suite.workloads if name not in (*results.workloads, *planned)]
    if left_out == suite.workloads:  # the suite gave only its rules
        left_out = []
    if options.held_out_seed is not None:
        results = _with_drawn_held_out(results, options.held_out_seed)
    results, omitted = subset(results, options.submission, options.workload)
    if options.subject not in (None, *results.submissions):
        raise InputError(
            f"--subject: {unknown('submission', str(options.subject), results.submissions)}"
        )
    results, unsound, weak = with_sound_targets(results)
    results, unasked, uneven = asked_of_all(results, options.subject)
    results, partial = finished_part(results)
    if options.subject not in results.submissions:  # it has finished too little to be ranked
        options = replace(options, subject=None)
    found = [*known, *partial, *_subsets(results.suite, left_out, omitted), *weak, *uneven]
    results, clock, of_clock = _on_one_clock(results, options)
    clocks = [clock, "steps" if clock == "time" else "time"]
    mixed = conditions.is_mixed(results)
    if options.steps_only or (mixed and not options.allow_mixed_hardware):
        clocks.remove("time")
    times = {name: study_times(results, name, options.best_trial) for name in clocks}
    rule = scoring_rule(results, options.integral)
    bases = [list(results.workloads)[index] for index in rule.bases]
    compared = clocks if clock == "time" and results.is_experiment else [clock]
    evidence = {name: _evidence(results, rule, name, times[name].best) for name in compared}
    over = {
        name: {key: speedups(found, row) for key, found in evidence.items()}
        for row, name in enumerate(results.submissions)
    }
    baseline, by_score = _baseline(results), bool(suite.published)
    merits = None if by_score else -np.nanmean(evidence[clock].logs, axis=-1)
    column = results.submissions.index(baseline)
    headlines = {
        name: {key: row[column] for key, row in of.items() if name != baseline}
        for name, of in over.items()
    }
    standings = _standings(results, rule, times, clock, merits, headlines)
    standings.sort(key=lambda standing: (standing.rank, standing.name))
    ranked = [standing.name for standing in standings]
    comparisons = _comparisons(results, rule, times[clock].best, ranked, over, clock)
    found += caveats.of_targets(results, suite.track["free_keys"] if suite.track else ())
    found += [*other_hardware(results, suite), *of_clock, *caveats.of_seconds(results, clocks)]
    found += [Caveat(Kind.TRACK, sentence) for sentence in track_verdicts(results)]
    found += [*caveats.of_versions(results), *caveats.of_tuning(results)]
    found += [Caveat(Kind.RECORDS, warning) for warning in results.warnings]
    found += conditions.absences(results) + conditions.narrow_ranges(results, clock)
    found += _bounds(standings, clock, results.clock)
    return Ranking(
        results,
        options,
        clocks,
        bases,
        standings,
        comparisons,
        found,
        baseline,
        by_score,
        [*left_out, *omitted, *unsound, *unasked],
    )


def _subsets(suite: str | None, left_out: list[str], omitted: list[str]) -> list[Caveat]:
    return [
        Caveat(Kind.SUBSET, f"This is a subset of {whole}, without {listed(names, 9)}.")
        for whole, names in ((f"the suite {suite}", left_out), ("the results", omitted))
        if names
    ]


def _on_one_clock(
    results: StoredResults, options: Options
) -> tuple[StoredResults, str, list[Caveat]]:
    """The results at one pace, the clock on which they compare, and what goes with that clock."""
    clock, found = options.clock or results.clock, []
    results, unpaced = across_sittings(results)
    if clock == "time" and (disturbance := conditions.disturbance(results)):
        clock, found = "steps", [disturbance]
    found += conditions.check_hardware(results, clock, options.allow_mixed_hardware)
    if clock == "time" and unpaced:
        is_waived = options.allow_mixed_hardware and conditions.is_mixed(results)
        clock = options.clock or ("time" if is_waived else "steps")
        found.append(conditions.several_commands(unpaced, is_asked_for=clock == "time"))
    if clock == "steps" and not results.is_experiment:
        sentence = "these logs do not say how many examples a step holds, so steps may mislead"
        found.append(Caveat(Kind.STEPS, sentence))
    return results, clock, found


def scoring_rule(results: StoredResults, integral: str) -> ScoringRule:
    index = {name: position for position, name in enumerate(results.workloads)}
    base_of = results.base_of_variants()
    return ScoringRule(
        bases=[index[name] for name in results.workloads if name not in base_of],
        held_out={
            index[name]: index[base_of[name]] for name in results.held_out if name in base_of
        },
        integral=integral,
    )


def _with_drawn_held_out(results: StoredResults, seed: int) -> StoredResults:
    variants = defaultdict(list)
    for variant, base in results.base_of_variants().items():
        variants[base].append(variant)
    if not variants:
        raise InputError("--held_out_seed: these results hold no variants to draw from")
    return replace(results, held_out=list(draw_held_out(variants, seed)))


def _baseline(results: StoredResults) -> str:
    """It depends on names alone, so that no result can choose its own yardstick."""
    usual = (name for name in (results.baseline, *BASELINES) if name in results.submissions)
    return next(usual, None) or results.submissions[-1]


def _tuning_luck(results: StoredResults, name: str) -> float:
    """A list of several settings is taken to come from a search, wherever that ran."""
    tuning = results.tuning.get(name)
    is_shortlist = tuning == Tuning.LIST and len(results.search_spaces.get(name) or ()) > 1
    if tuning is None or not (tuning.is_searched or is_shortlist):
        return 0.0
    return SWEEP_LUCK if tuning == Tuning.SWEPT else SEARCH_LUCK[results.tuning_ruleset]


def _evidence(results: StoredResults, rule: ScoringRule, clock: str, times: np.ndarray) -> Evidence:
    scored, names = [*rule.bases, *rule.held_out], results.submissions
    derived = np.array([clock == "time" and name in results.derived for name in names])
    swept = {n: [s.settings for s in sweeps.values()] for n, sweeps in results.sweeps.items()}
    lists = np.array([repr(swept.get(n) or results.search_spaces.get(n, n)) for n in names])
    luck = np.array([_tuning_luck(results, name) for name in names]) ** 2 / len(scored)
    of_searches = (lists[:, None] != lists) * np.add.outer(luck, luck)
    sittings = defaultdict(set)
    for study, trial in results.trials() if clock == "time" else ():
        sittings[study.submission].add(str(trial.sitting))
    timed_by = np.array([repr(sorted(sittings[name])) for name in names])
    # Seconds that meet through a pace are taken to err as derived ones do, on both sides.
    sides = np.add.outer(derived * 1, derived)
    sides = np.where(sides, sides, 2 * (timed_by[:, None] != timed_by))
    overheads = np.array([results.shipped_costs.get(name, 0.0) for name in names]) * derived
    of_shipped = np.add.outer(overheads**2, overheads**2) * SHIPPED_COST_ERROR**2
    fixed = of_searches + PRICING_ERROR**2 * sides + of_shipped
    logs = log_effective_times(results, clock, times)
    at_worst = logs == log_worst(results, clock)
    return Evidence(logs[:, scored], times[:, scored], at_worst[:, scored], fixed, clock == "time")


def _standings(
    results: StoredResults,
    rule: ScoringRule,
    times: dict[str, StudyTimes],
    clock: str,
    merits: np.ndarray | None,
    headlines: dict[str, dict[str, Speedup]],
) -> list[Standing]:
    """Ranked by the mean of `merits` over the scored workloads, or else by score."""
    bases = [list(results.workloads)[index] for index in rule.bases]
    spread = spread_of(times[clock].best)
    ratios = rule.ratios(spread.median)
    points = rule.points(ratios)
    scores = points.mean(axis=1)
    merits = points if merits is None else _by_base(merits, rule)
    places, places_without = ranks(merits.mean(axis=1)), ranks_without(merits, bases)
    studies = defaultdict(list)
    for study in results.studies:
        studies[study.submission, study.workload].append(study)
    intervals = score_intervals(spread, rule)
    tables = {name: _times(list(results.workloads), found) for name, found in times.items()}
    for study in results.studies if "time" in tables else ():
        if study.disturbed:
            row = tables["time"][results.submissions.index(study.submission)]
            row[study.workload] = Time(math.nan, None, [], is_bound=False, disturbed=True)
    passes = defaultdict(set)
    for study, trial in results.trials():
        if trial.passes_per_step is not None:
            passes[study.submission].add(trial.passes_per_step)
    return [
        Standing(
            name=name,
            rank=int(places[row]),
            score=float(scores[row]),
            interval=_interval(intervals[row]),
            times={key: table[row] for key, table in tables.items()},
            ratios=dict(zip(bases, ratios[row].tolist(), strict=True)),
            passes_per_step=sorted(passes[name]),
            robustness=robustness(
                {key: time.median for key, time in tables[clock][row].items() if time.studies},
                results.base_of_variants(),
                places_without[row],
            ),
            speedups=headlines[name],
            quality={key: quality(studies[name, key], t) for key, t in results.workloads.items()},
        )
        for row, name in enumerate(results.submissions)
    ]


def _by_base(merits: np.ndarray, rule: ScoringRule) -> np.ndarray:
    """Adds each held-out variant's column to its base's."""
    totals = merits[:, : len(rule.bases)].copy()
    for column, base in enumerate(rule.held_out.values(), start=len(rule.bases)):
        totals[:, rule.bases.index(base)] += merits[:, column]
    return totals


def _times(workloads: list[str], times: StudyTimes) -> list[dict[str, Time]]:
    spread = spread_of(times.best)
    intervals = time_intervals(spread)
    is_bound = median(times.at_least) < spread.median
    return [
        {
            workload: Time(
                float(spread.median[row, column]),
                _interval(intervals[row, column]),
                [time for time in times.best[row, column].tolist() if not math.isnan(time)],
                bool(is_bound[row, column]),
            )
            for column, workload in enumerate(workloads)
        }
        for row in range(len(times.best))
    ]


def _interval(ends: np.ndarray) -> Interval | None:
    low, high = ends.tolist()
    return None if math.isnan(low) else (low, high)


def _comparisons(
    results: StoredResults,
    rule: ScoringRule,
    times: np.ndarray,
    ranked: list[str],
    over: dict[str, dict[str, list[Speedup]]],
    clock: str,
) -> list[Comparison]:
    rows = {name: row for row, name in enumerate(results.submissions)}
    workloads = list(results.workloads)
    solved = np.isfinite(median(times)).tolist()
    comparisons = []
    for position, name in enumerate(ranked):
        in_steps = over[name].get("steps") if clock == "time" else None
        for rival in ranked[position + 1 :]:
            by_solvers = defaultdict(list)
            for base in rule.bases:
                solvers = solved[rows[name]][base], solved[rows[rival]][base]
                by_solvers[solvers].append(workloads[base])
            comparisons.append(
                Comparison(
                    name,
                    rival,
                    over[name][clock][rows[rival]],
                    in_steps[rows[rival]] if in_steps else None,
                    workloads=by_solvers[True, True],
                    only_submission=by_solvers[True, False],
                    only_rival=by_solvers[False, True],
                    neither=by_solvers[False, False],
                )
            )
    return comparisons


def _bounds(standings: list[Standing], clock: str, run_clock: str) -> list[Caveat]:
    names = [s.name for s in standings if any(time.is_bound for time in s.times[clock].values())]
    if not names:
        return []
    sentence = (
        f"the run used --clock={run_clock}, and cut trials short that could have won on this "
        f"clock. Some times of {', '.join(names)} are only bounds, so the scores and speed-ups "
        "may be off."
    )
    return [Caveat(Kind.BOUNDS, sentence, f"For exact ones, run with --clock={clock}")]
