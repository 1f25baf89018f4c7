"""Whether the trials met equal conditions: the same hardware, undisturbed, on every workload."""

import json
from collections import Counter
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.results import Results, listed


def hardware_used(results: Results) -> list[tuple[dict[str, Any], int]]:
    """Every recorded fingerprint with its number of trials, commonest first."""
    counts = Counter(
        json.dumps(trial.hardware, sort_keys=True)
        for _, trial in results.trials()
        if trial.hardware and len(trial.curve.metric)
    )
    return [(json.loads(fingerprint), count) for fingerprint, count in counts.most_common()]


def hardware_difference(results: Results) -> str | None:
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


def check_hardware(results: Results, clock: str, allow_mixed: bool) -> list[str]:
    """Refuses times from different hardware, or returns the warnings that go with them."""
    difference = hardware_difference(results)
    if difference is None:
        return []
    problem = f"the trials ran on different hardware: {difference}"
    if allow_mixed:
        return [f"{problem}. Their seconds are compared all the same"]
    if clock == "steps":
        return [f"{problem}. Steps are comparable; seconds are left out"]
    raise InputError(
        f"{problem}. Their times are not comparable: use --clock=steps, or --allow_mixed_hardware"
    )


def disturbances(results: Results) -> list[str]:
    counts = Counter(study.submission for study, trial in results.trials() if trial.disturbed)
    if not counts:
        return []
    names = listed([f"{name} ({count})" for name, count in counts.items()])
    return [
        f"other load on the machine disturbed trials of {names}, so their times are too long. "
        "Rerun on a quiet machine, or use --clock=steps"
    ]


def absences(results: Results) -> list[str]:
    """Scored workloads that a submission never ran."""
    variants = results.base_of_variants()
    scored = [
        name for name in results.workloads if name not in variants or name in results.held_out
    ]
    present = {(study.submission, study.workload) for study in results.studies}
    return [
        f"{submission}: absent workloads count as misses: {', '.join(absent)}"
        for submission in results.submissions
        if (absent := [name for name in scored if (submission, name) not in present])
    ]
