"""The report: one HTML page with no script and no outside resource, and files for papers."""

import re
from importlib import metadata
from pathlib import Path

import jinja2

from algoperf_like._core.records.files import storing, write_atomically
from algoperf_like._core.report import words
from algoperf_like._core.report.canvas import plot_style
from algoperf_like._core.report.exports import latex_by_table
from algoperf_like._core.report.latex import PREAMBLE
from algoperf_like._core.report.sections import Plot, all_sections
from algoperf_like._core.scoring.conditions import hardware_used
from algoperf_like._core.scoring.leaderboard import Leaderboard

PAGE_FILE = "report.html"
FIGURE_FOLDER = "report_figures"
TABLE_FOLDER = "report_tables"
_OUR_FIGURES = re.compile(
    r"(scores|profiles|times|wall_time|throughput|(curves|hparams|tuning|log|cost)_.*)\.(svg|pdf)"
)


def write_report(board: Leaderboard, folder: Path, command: str | None) -> Path:
    """`command` is the one that asked for the report, to be shown in it."""
    with plot_style():
        sections = all_sections(board)
    plots = [part for section in sections for part in section.parts if isinstance(part, Plot)]
    _replace_figures(folder / FIGURE_FOLDER, plots)
    _replace_tables(folder / TABLE_FOLDER, latex_by_table(board))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: words.visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html.j2").render(
        headline=words.headline(board),
        setting=words.setting(board),
        warnings=board.warnings,
        sections=sections,
        hardware=hardware_used(board.results),
        commands=[*board.results.commands, *filter(None, [command])],
        version=metadata.version("algoperf-like"),
        figure_folder=FIGURE_FOLDER,
        table_folder=TABLE_FOLDER,
    )
    write_atomically(folder / PAGE_FILE, page)
    return folder / PAGE_FILE


def _replace_figures(folder: Path, plots: list[Plot]) -> None:
    """An earlier report's figures go, so that none of them is taken for a current one."""
    with storing(folder):
        for path in folder.glob("*"):
            if _OUR_FIGURES.fullmatch(path.name):
                path.unlink()
    for plot in plots:
        write_atomically(folder / f"{plot.name}.svg", plot.svg)
        write_atomically(folder / f"{plot.name}.pdf", plot.pdf)


def _replace_tables(folder: Path, tables: dict[str, str]) -> None:
    """An earlier report's tables go too. They are known by their first line."""
    with storing(folder):
        for path in folder.glob("*.tex"):
            if path.is_file() and path.read_bytes().startswith(PREAMBLE.encode()):
                path.unlink()
    for name, text in tables.items():
        write_atomically(folder / f"{name}.tex", text + "\n")
