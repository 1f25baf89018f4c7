"""Scoring only some of the submissions or workloads."""

from collections.abc import Sequence
from dataclasses import replace

from algoperf_like._core.errors import InputError, unknown, visible
from algoperf_like._core.records.results import StoredResults, listed
from algoperf_like._core.scoring.caveats import Caveat, Kind


def subset(
    results: StoredResults, submissions: Sequence[str], workloads: Sequence[str]
) -> tuple[StoredResults, list[str]]:
    """The results that were asked for, and the names of the workloads and submissions left out.

    A workload brings its variants, so that no held-out one is escaped. The run's own submissions
    all stay if none of them is named, and so do the stored rivals.
    """
    for flag, names, known in (
        ("submission", submissions, results.submissions),
        ("workload", workloads, results.workloads),
    ):
        if absent := [name for name in names if name not in known]:
            raise InputError(f"--{flag}: {unknown(flag, absent[0], known)}")
    stored = set(results.from_reference)
    sides = {name in stored for name in submissions}
    who = [n for n in results.submissions if n in submissions or (n in stored) not in sides]
    on = {
        name: target
        for name, target in results.workloads.items()
        if not workloads or name in workloads or target.base in workloads
    }
    omitted = [name for name in results.workloads if name not in on]
    omitted += [name for name in results.submissions if name not in who]
    if not omitted:
        return results, []
    studies = [s for s in results.studies if s.submission in who and s.workload in on]
    if not studies:
        raise InputError("--submission and --workload: none of these was run on any of those")

    def kept(names: list[str]) -> list[str]:
        return [name for name in names if name in who]

    return replace(
        results,
        workloads=on,
        submissions=who,
        studies=studies,
        held_out=[name for name in results.held_out if name in on],
        search_spaces={name: v for name, v in results.search_spaces.items() if name in who},
        tuning={name: how for name, how in results.tuning.items() if name in who},
        derived=kept(results.derived),
        shipped_costs={n: results.shipped_costs[n] for n in kept([*results.shipped_costs])},
        from_reference=kept(results.from_reference),
    ), omitted


def with_sound_targets(results: StoredResults) -> tuple[StoredResults, list[str], list[Caveat]]:
    """The results on the workloads whose targets ask for some learning, and the others' names."""
    weak = {name: t.weakness for name, t in results.workloads.items() if t.weakness}
    if not weak:
        return results, [], []
    sound = {n: t for n, t in results.workloads.items() if not weak.keys() & {n, t.base}}
    studies = [study for study in results.studies if study.workload in sound]
    if not studies:
        raise InputError(visible(f"these results give no verdict: {next(iter(weak.values()))}"))
    held_out = [name for name in results.held_out if name in sound]
    caveats = [Caveat(Kind.SUBSET, f"{name} is left out: {why}.") for name, why in weak.items()]
    omitted = [name for name in results.workloads if name not in sound]
    return replace(results, workloads=sound, studies=studies, held_out=held_out), omitted, caveats


def asked_of_all(
    results: StoredResults, subject: str | None
) -> tuple[StoredResults, list[str], list[Caveat]]:
    """The results on what every submission was asked to run, and the names that this leaves out.

    A workload that was never asked for is no miss. If they share none, the largest group that does
    is ranked. AlgoPerf's logs have no plan: its rules ask for the whole suite.
    """
    runners = {workload: set[str]() for workload in results.workloads}
    for study in results.studies:
        runners[study.workload].add(study.submission)
    scored, everyone = results.scored_workloads(), set(results.submissions)
    lacking = [n for n in results.submissions if any(n not in runners[w] for w in scored)]
    if not (results.is_experiment and results.studies and lacking):
        return results, [], []
    who = max(runners.values(), key=lambda names: (subject in names, len(names)))
    common, bases = [w for w in runners if who <= runners[w]], results.base_of_variants()
    kept = replace(
        results,
        workloads={w: t for w, t in results.workloads.items() if {w, bases.get(w)} & {*common}},
        submissions=[name for name in results.submissions if name in who],
        held_out=[name for name in results.held_out if name in common],
        from_reference=[name for name in results.from_reference if name in who],
    )
    kept.studies = [
        s for s in results.studies if s.submission in who and s.workload in kept.workloads
    ]
    dropped = [name for name in scored if name not in common]
    omitted = [*dropped, *sorted(everyone - who)]
    caveat = Caveat(
        Kind.SUBSET,
        f"Not every workload was asked of {listed(lacking)}, so this is a subset of the results, "
        f"on {listed(kept.scored_workloads())} and without {listed(omitted)}.",
        "Run the rest, or choose whom to compare with `score --submission`.",
    )
    return kept, omitted, [caveat]
