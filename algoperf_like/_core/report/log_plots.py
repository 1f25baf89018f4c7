"""The training logs of `run --log_every`: the loss, the norms and a submission's diagnostics."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from algoperf_like._core.records.evaluations import read_measurements
from algoperf_like._core.records.results import Results
from algoperf_like._core.records.trial import DIAGNOSTICS_PREFIX, MEASUREMENTS_FILE
from algoperf_like._core.report.canvas import label, panels, plain_log_ticks, style

MOST_TRIALS = 8  # in a plot, which has so many colours
_FIRST_COLUMNS = ("loss", "grad_norm", "update_norm")


class LoggedTrial(NamedTuple):
    name: str
    columns: dict[str, np.ndarray]


def logged_trials(results: Results, workload: str) -> list[LoggedTrial]:
    """Early studies and trials first, so that every submission has a line."""
    found = [
        (study.name, trial.number, study.submission, trial.folder / MEASUREMENTS_FILE)
        for study, trial in results.trials()
        if study.workload == workload and trial.folder and results.is_experiment
    ]
    logged = sorted(entry for entry in found if entry[-1].is_file())[:MOST_TRIALS]
    return [
        LoggedTrial(f"{submission}, {study}, trial {number}", read_measurements(path))
        for study, number, submission, path in logged
    ]


def log_plot(trials: list[LoggedTrial]) -> Figure:
    columns = {name for trial in trials for name in trial.columns} - {"global_step"}
    names = [name for name in _FIRST_COLUMNS if name in columns]
    names += sorted(columns - set(names))
    figure, axes = panels(len(names), legend=[trial.name for trial in trials])
    for name, panel in zip(names, axes, strict=True):
        shown = [np.empty(0)]
        for index, (_, logged) in enumerate(trials):
            if name in logged:
                line = style(index, markevery=[-1], linewidth=0.9)
                panel.plot(logged["global_step"], logged[name], **line)
                shown.append(logged[name][np.isfinite(logged[name]) & (logged[name] != 0)])
        values = np.concatenate(shown)
        if len(values) and 0 < 30 * values.min() < values.max():
            panel.set_yscale("log", nonpositive="mask")
            plain_log_ticks(panel.yaxis, math.log10(values.max() / values.min()))
        panel.set(title=label(name.removeprefix(DIAGNOSTICS_PREFIX)), xlabel="steps")
    return figure
