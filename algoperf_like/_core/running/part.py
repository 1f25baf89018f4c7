"""The share of a plan that one command runs, beside others on the same folder."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from algoperf_like._tuning.plan import TrialId


class StudyId(NamedTuple):
    submission: str
    workload: str
    study: int

    def trial(self, number: int) -> TrialId:
        return TrialId(*self, number)


Numbers = Mapping[StudyId, Sequence[int]]  # the numbers of some trials, by study


@dataclass(frozen=True)
class Part:
    study: int | None = None  # one study, as a command of AlgoPerf's runs
    indices: tuple[int | None, int | None] = (None, None)  # a slice of each study's trials
    shard: tuple[int, int] = (0, 1)  # which, of how many
    listed: Numbers | None = None  # what a Slurm job was given

    def select(self, planned: Numbers) -> Numbers:
        """It depends on the plan alone, so that parts agree whenever each starts."""
        if self.listed is not None:
            return self.listed
        chosen = {
            study: numbers[slice(*self.indices)]
            for study, numbers in planned.items()
            if self.study in (None, study.study) and numbers[slice(*self.indices)]
        }
        index, count = self.shard
        order = _dealing_order(chosen)
        if len(order) >= count:
            mine = {study: chosen[study] for study in order[index::count]}
        else:
            mine = {}
            trials = [(study, number) for study in order for number in chosen[study]]
            for study, number in trials[index::count]:
                mine[study] = [*mine.get(study, ()), number]
        return {study: mine[study] for study in chosen if study in mine}


def _dealing_order(studies: Numbers) -> list[StudyId]:
    """Rivals change places from round to round, so that none is always timed on one machine."""
    order = []
    ranked = sorted(studies, key=lambda study: (study[1:], study.submission))
    for turn, (_, group) in enumerate(itertools.groupby(ranked, key=lambda study: study[1:])):
        rivals = list(group)
        order += rivals[turn % len(rivals) :] + rivals[: turn % len(rivals)]
    return order
