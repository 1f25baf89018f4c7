"""What can be scored of an experiment that has not ended. An unfinished study is no miss."""

from dataclasses import replace

from algoperf_like._core.records.results import StoredResults, listed
from algoperf_like._core.scoring.caveats import Caveat, Kind


def finished_part(results: StoredResults) -> tuple[StoredResults, list[Caveat]]:
    """The results that can be ranked, and a caveat on what is left out if anything is.

    Where a submission has no finished study on a workload, one of the two must go.
    """
    done = [study for study in results.studies if study.finished]
    if len(done) == len(results.studies):
        return results, []
    if not done:
        sentence = f"PARTIAL: none of the {len(results.studies)} studies has finished."
        return replace(results, studies=[]), [Caveat(Kind.PARTIAL, sentence)]
    gaps = {(s.submission, s.workload) for s in results.studies}
    gaps -= {(s.submission, s.workload) for s in done}
    names, workloads = {s.submission for s in done}, {s.workload for s in done}
    gaps = {(name, workload) for name, workload in gaps if name in names and workload in workloads}
    first = done[0].submission
    choices = [
        (names, workloads - {workload for _, workload in gaps}),
        (names - {name for name, _ in gaps}, workloads),
        ({first}, {s.workload for s in done if s.submission == first}),
    ]
    bases = results.base_of_variants()
    # A variant whose base is left out would count as a base, so it goes too unless it is all.
    choices = [(who, {w for w in on if bases.get(w, w) in on} or on) for who, on in choices]
    studies = max(
        ([s for s in done if s.submission in who and s.workload in on] for who, on in choices),
        key=len,
    )
    names, workloads = {s.submission for s in studies}, {s.workload for s in studies}
    absent = [name for name in results.submissions if name not in names]
    absent += [name for name in results.workloads if name not in workloads]
    waiting = len(results.studies) - len(done)
    sentence = f"PARTIAL: {waiting} of {len(results.studies)} studies are unfinished and left out"
    kept = replace(
        results,
        studies=studies,
        submissions=[name for name in results.submissions if name in names],
        workloads={n: target for n, target in results.workloads.items() if n in workloads},
        held_out=[name for name in results.held_out if name in workloads],
    )
    sentence += f", and with them all of {listed(absent)}." if absent else "."
    return kept, [Caveat(Kind.PARTIAL, sentence)]
