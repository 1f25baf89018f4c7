"""Whether a submission's ranges may have held it back."""

from contextlib import suppress

import numpy as np

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.results import Results, Study, Trial, read_hparams
from algoperf_like._core.scoring.times import arrival
from algoperf_like._tuning.edges import edges
from algoperf_like._tuning.search_space import SearchSpaceError, parse_search_space


def edge_warnings(results: Results, clock: str) -> list[str]:
    def best(study: Study) -> Trial:
        target = results.workloads[study.workload]

        def lateness(trial: Trial) -> tuple[float, float]:
            metric = trial.curve.metric[np.isfinite(trial.curve.metric)]
            shortfall = np.min(-metric if target.higher_is_better else metric, initial=np.inf)
            return arrival(trial, target, clock).time, shortfall

        return min(study.trials, key=lateness)

    warnings = []
    for name, space in results.search_spaces.items():
        if isinstance(space, dict):
            tuned = [s for s in results.studies if s.submission == name and _was_tuned(s)]
            with suppress(InputError, SearchSpaceError):  # no score depends on these files
                points = [read_hparams(best(study)) for study in tuned]
                warnings += [
                    f"{name}: in most studies' best trial, {edge}. A wider range may do better"
                    for edge in edges(parse_search_space(space), points)
                ]
    return warnings


def _was_tuned(study: Study) -> bool:
    """If every trial diverged or crashed, the first is no better than the rest."""
    measured = any(np.isfinite(trial.curve.metric).any() for trial in study.trials)
    return study.finished and len(study.trials) > 1 and measured
