"""`report` on a folder of `ablate`: its tables and plots on one page."""

import itertools
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import MinLen

from algoperf_like._core.commands.rates import Run
from algoperf_like._core.errors import InputError
from algoperf_like._core.extras.ablate import tables
from algoperf_like._core.extras.ablate.plots import plots
from algoperf_like._core.extras.ablate.results import ABLATION_FILE, Ablation, Cell, Factor
from algoperf_like._core.records.schema import Amount, Hardware, read_record
from algoperf_like._core.report import page
from algoperf_like._core.report.canvas import plot_style
from algoperf_like._core.report.config import FigureConfig
from algoperf_like._core.report.latex import latex_document, table_name
from algoperf_like._core.report.sections import Section
from algoperf_like._core.scoring.caveats import Caveat, Kind

_Clock = Literal["time", "steps"]


@dataclass(frozen=True)
class _StoredRun:
    learning_rate: Amount
    to_target: Annotated[dict[_Clock, Amount | None], MinLen(2)]  # None for a miss
    examples_per_s: Amount
    final_metric: float | None
    disturbed: bool
    examples_per_step: int | None = None  # the first release did not store it

    def as_run(self) -> Run:
        times = {clock: math.inf if t is None else t for clock, t in self.to_target.items()}
        fields: dict[str, Any] = vars(self) | {"to_target": times}
        return Run(**fields)


@dataclass(frozen=True)
class _StoredCell:
    levels: dict[str, str]
    tuning: Annotated[list[_StoredRun], MinLen(1)]
    runs: Annotated[list[_StoredRun], MinLen(1)]
    own_target: float | None = None
    own_runs: list[_StoredRun] = field(default_factory=list)
    # These follow from the runs, and are worked out again.
    learning_rate: Any = None
    time: Any = None
    speedup: Any = None
    product: Any = None
    interaction: Any = None
    own_speedup: Any = None


@dataclass(frozen=True)
class _Stored:
    workload: str
    metric: str
    validation_target: float
    clock: _Clock
    factors: Annotated[list[Factor], MinLen(1)]
    cells: list[_StoredCell]
    hardware: list[Hardware]
    command: str


def read_ablation(path: Path) -> Ablation:
    stored = read_record(path, _Stored)
    by_levels = {
        tuple(cell.levels.get(f.name) for f in stored.factors): cell for cell in stored.cells
    }
    cells = []
    for indices in itertools.product(*(range(len(factor.levels)) for factor in stored.factors)):
        levels = tuple(f.levels[n] for f, n in zip(stored.factors, indices, strict=True))
        if (cell := by_levels.get(levels)) is None or len(cell.runs) != len(stored.cells[0].runs):
            raise InputError(f"{path}: cells: {', '.join(levels)} lacks runs. Repeat `ablate`")
        tuning, runs, own = (
            [r.as_run() for r in of] for of in (cell.tuning, cell.runs, cell.own_runs)
        )
        cells.append(Cell(indices, tuning, runs, cell.own_target, own))
    fields: dict[str, Any] = vars(stored) | {"cells": cells}
    return Ablation(**fields)


def write_ablation_report(folder: Path, output: Path, config: FigureConfig, command: str) -> Path:
    study = read_ablation(folder / ABLATION_FILE)
    shown = tables.ablation_tables(study)
    caveats = [Caveat(Kind.RECORDS, text) for text in tables.ablation_warnings(study)]
    setting = f"an ablation of {study.workload}, in {tables.unit_of(study)}"
    with plot_style(config):
        sections = page.drawn([Section("Cells", [*shown]), Section("Plots", [*plots(study)])])
    floats = {
        f"{page.TABLE_FOLDER}/{table_name(table)}.tex": latex_document([table], setting, caveats)
        for table in shown
    }
    factors = "; ".join(f"{factor.name}: {', '.join(factor.levels)}" for factor in study.factors)
    return page.write_page(
        output,
        sections,
        config,
        floats,
        shown=[],
        submissions=0,
        methods="",
        headline=[f"Every combination of these was tuned and trained. {factors}."],
        setting=setting,
        caveats=caveats,
        hardware=[(hardware, None) for hardware in study.hardware],
        commands=[study.command, command],
    )
