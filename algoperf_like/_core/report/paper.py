"""The files that a paper takes as they are: figures with captions, tables, methods, references."""

from dataclasses import replace

from algoperf_like._core.records.experiment import Tuning
from algoperf_like._core.report import latex, lineup, methods, tables, words
from algoperf_like._core.report.config import FigureConfig
from algoperf_like._core.report.layout import Table
from algoperf_like._core.report.sections import Section, tables_of
from algoperf_like._core.scoring.leaderboard import Ranking

FIGURE_FOLDER = "report_figures"
TABLE_FOLDER = "report_tables"
TEXT_FOLDER = "report_text"


def paper_files(board: Ranking, config: FigureConfig, sections: list[Section]) -> dict[str, str]:
    """By path. Each table has a file, since a paper seldom wants them all."""
    shown, setting = lineup.shown(board, config), words.setting(board)
    found = [*tables_of(sections), *(_short_tables(board, shown) if board.results.studies else [])]
    caveats = lineup.labelled(board.caveats, config)
    files = {
        f"{TABLE_FOLDER}/{latex.table_name(table)}.tex": latex.latex_document(
            [_labelled(table, config)], setting, caveats, config.column_width
        )
        for table in found
        if table.rows
    }
    if board.results.studies:
        paragraph = methods.methods(board, config)
        files[f"{TEXT_FOLDER}/methods.tex"] = methods.as_latex(paragraph)
        files[f"{TEXT_FOLDER}/references.bib"] = methods.bibliography(paragraph, board)
    return {path: text + "\n" for path, text in files.items()}


def _short_tables(board: Ranking, shown: list[str]) -> list[Table]:
    """Of the submissions that the figures show."""
    times = tables.time_table(board, board.clock, shown)
    title = f"Main times, in {words.UNITS[board.clock]} to target"
    return [_main_results(board, shown), replace(times, title=title), _search_spaces(board, shown)]


def _search_spaces(board: Ranking, shown: list[str]) -> Table:
    rows, notes = [], []
    for name in shown:
        space = methods.search_space(board, name)
        use = "listed" if isinstance(space, list) else "searched"
        use = "drawn" if board.results.tuning.get(name) == Tuning.DRAWN else use
        rows += [[name, key, use, values] for key, values in methods.in_words(space).items()]
        notes += [
            f"The search for {name} {text}." for text in tables.search_departures(board, name)
        ]
    if any(row[2] == "listed" for row in rows):
        notes.append("'listed': the values of a list of settings, and not a grid.")
    return Table("Search spaces", ["Algorithm", "Hyperparameter", "Use", "Values"], rows, notes)


def _main_results(board: Ranking, shown: list[str]) -> Table:
    whole = tables.ranking_table(board)
    wanted = ["Rank", "Submission", "Speed-up", "In steps", *["Score"] * board.by_score]
    columns = [index for index, title in enumerate(whole.header) if title in wanted]
    rows = [
        [*(row[index] for index in columns), str(len(board.solved(standing)))]
        for standing, row in zip(board.standings, whole.rows, strict=True)
        if standing.name in shown
    ]
    header = [
        *(whole.header[index].replace("Submission", "Algorithm") for index in columns),
        "Hits",
    ]
    notes = [f"Ranks are among {len(board.names)}. Hits are the targets reached."]
    if "Speed-up" in header:
        intervals = ", with 90% intervals" * any(s.interval for s in board.standings)
        notes.insert(0, f"Speed-ups are in {words.UNITS[board.clock]} to target{intervals}.")
    return Table("Main results", header, rows, notes, subject=whole.subject)


def _labelled(table: Table, config: FigureConfig) -> Table:
    labels = config.labels or {}
    header, *rows = ([labels.get(cell, cell) for cell in r] for r in [table.header, *table.rows])
    subject = table.subject and labels.get(table.subject, table.subject)
    return replace(table, header=header, rows=rows, subject=subject)
