"""What limits a ranking: unequal hardware, other load, gaps, and ranges that were too narrow."""

import itertools
import json
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.results import StoredResults, Study, listed, read_hparams
from algoperf_like._core.scoring.caveats import Caveat, Kind
from algoperf_like._core.scoring.times import best_of
from algoperf_like._tuning.search_space import SearchSpaceError, edges, parse_search_space


def hardware_used(results: StoredResults) -> list[tuple[dict[str, Any], int]]:
    """Every recorded fingerprint with its number of trials, commonest first."""
    recorded = (
        trial.hardware
        for study, trial in results.trials()
        if trial.hardware and len(trial.curve.metric) and study.submission not in results.derived
    )
    counts: Counter[str] = Counter()
    for hardware, alike in itertools.groupby(recorded):  # comparing is far quicker than spelling
        counts[json.dumps(hardware, sort_keys=True)] += len(list(alike))
    return [(json.loads(fingerprint), count) for fingerprint, count in counts.most_common()]


def is_mixed(results: StoredResults) -> bool:
    """AlgoPerf's own runs had several kinds of host behind the same GPUs, and were compared."""
    kinds = [hardware for hardware, _ in hardware_used(results)]
    gpus = {(str(kind.get("gpu_model_name")), str(kind.get("gpu_count"))) for kind in kinds}
    same_gpus = len(gpus) == 1 and all(kind.get("gpu_model_name") for kind in kinds)
    return len(kinds) > 1 and not same_gpus


def hardware_difference(results: StoredResults) -> str | None:
    """What differs between the trials' hardware, and where, if anything does."""
    kinds = [hardware for hardware, _ in hardware_used(results)]
    if len(kinds) < 2:
        return None
    differences = []
    for key in sorted({key for hardware in kinds for key in hardware}):
        values = dict.fromkeys(repr(hardware.get(key)) for hardware in kinds)
        if len(values) > 1:
            differences.append(f"{key} is {' or '.join(values)}")
    odd = next(trial for _, trial in results.trials() if trial.hardware == kinds[-1])
    return f"{'; '.join(differences)} (see {odd.folder})"


def check_hardware(results: StoredResults, clock: str, allow_mixed: bool) -> list[Caveat]:
    """Refuses times from different hardware, or returns the caveat that goes with them."""
    difference = hardware_difference(results)
    if difference is None:
        return []
    problem = f"the trials ran on different hardware: {difference}"
    if not is_mixed(results):
        sentence = f"the trials had the same accelerators on different hosts: {difference}"
    elif allow_mixed:
        sentence = f"{problem}. Their seconds are compared all the same"
    elif clock == "steps":
        sentence = f"{problem}. Steps are comparable; seconds are left out"
    else:
        raise InputError(
            f"{problem}. Their times are not comparable: use --clock=steps, or "
            "--allow_mixed_hardware"
        )
    return [Caveat(Kind.SECONDS, sentence)]


def disturbance(results: StoredResults) -> Caveat | None:
    """Why these results give no verdict by time, if other load is the cause."""
    counts = Counter(study.submission for study in results.studies if study.disturbed)
    if not counts:
        return None
    names = listed([f"{name} ({count})" for name, count in counts.items()])
    redone = results.clock == "time" and not counts.keys() & set(results.from_reference)
    remedy = "For seconds, repeat `run` on a quiet machine: it redoes just those trials."
    return Caveat(
        Kind.OTHER_LOAD,
        f"Scored in steps, not seconds: other programs took the cores during studies of {names}. "
        "Steps hide what a step costs.",
        remedy if redone else "",
    )


def several_commands(workloads: list[str], is_asked_for: bool) -> Caveat:
    """For seconds that no pace brings together. They are compared only if that `is_asked_for`."""
    cause = (
        f"several commands timed {listed(workloads)}, not all beside the pace setter, and a "
        "machine's speed differs between commands."
    )
    if is_asked_for:
        return Caveat(Kind.SEVERAL_COMMANDS, f"Seconds are compared as asked, though {cause}")
    return Caveat(
        Kind.SEVERAL_COMMANDS,
        f"Scored in steps, not seconds: {cause}",
        "For seconds, train all in one `run --overwrite`. `score --clock=time` compares these all "
        "the same.",
    )


def absences(results: StoredResults) -> list[Caveat]:
    """Scored workloads that a submission's logs lack, which AlgoPerf's rules count as misses."""
    present = {(study.submission, study.workload) for study in results.studies}
    scored = results.scored_workloads()
    return [
        Caveat(Kind.RECORDS, f"{name}: absent workloads count as misses: {', '.join(absent)}")
        for name in results.submissions
        if present and (absent := [w for w in scored if (name, w) not in present])
    ]


def narrow_ranges(results: StoredResults, clock: str) -> list[Caveat]:
    """Ranges at whose end the best drawn settings lie."""
    found = []
    for name, space in results.search_spaces.items():
        if isinstance(space, dict) and name not in (*results.from_reference, *results.sweeps):
            tuned = [s for s in results.studies if s.submission == name and _was_tuned(s)]
            with suppress(InputError, SearchSpaceError):  # no score depends on these files
                bests = (best_of(s.trials, results.workloads[s.workload], clock) for s in tuned)
                points = list(map(read_hparams, bests))
                found += [
                    Caveat(
                        Kind.NARROW_RANGE,
                        f"{name}: in most studies' best trial, {edge}.",
                        "A wider range may do better",
                    )
                    for edge in edges(parse_search_space(space), points)
                ]
    return found


def _was_tuned(study: Study) -> bool:
    """If every trial diverged or crashed, the first is no better than the rest."""
    measured = any(np.isfinite(trial.curve.metric).any() for trial in study.trials)
    return len(study.trials) > 1 and measured
