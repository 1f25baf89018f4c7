"""Which trials go into which job."""

from collections.abc import Collection

from algoperf_like._core.running.estimate import trial_cost
from algoperf_like._core.running.part import Numbers, StudyId
from algoperf_like._core.running.plan import Plan
from algoperf_like._tuning.plan import TrialId


def pack(
    plan: Plan, queued: Collection[TrialId], workers: int, full_s: float, limit_s: float
) -> list[Numbers]:
    """Fills each job with about `full_s` of training, from the trials that no job has yet.

    A study stays whole, so that its trials can beat each other, unless it would outlast a job's
    `limit_s`. The plan's order keeps a workload's compilation, and rivals, together.
    """
    # A trial of unknown cost is taken to be long.
    seconds = {a.ref.name: trial_cost(plan, a).seconds or limit_s for a in plan.request.arenas}
    jobs: list[dict[StudyId, list[int]]] = []
    load_s, lanes = 0.0, 0
    for study in plan.studies:
        free = [n for n in study.unfinished if study.id.trial(n) not in queued]
        trial_s = seconds[study.id.workload]
        if (
            free
            and study.stop_beaten
            and free == study.unfinished
            and len(free) * trial_s <= limit_s
        ):
            # With its finished trials, whose results the others have to beat.
            pieces = [(list(study.numbers), len(free) * trial_s)]
        else:
            pieces = [([number], trial_s) for number in free]
        for numbers, piece_s in pieces:
            if not jobs or (lanes >= workers and load_s + piece_s > full_s * workers):
                jobs.append({})
                load_s, lanes = 0.0, 0
            jobs[-1].setdefault(study.id, []).extend(numbers)
            load_s, lanes = load_s + piece_s, lanes + 1
    return [*jobs]
