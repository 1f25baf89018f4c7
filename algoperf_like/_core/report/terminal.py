"""The leaderboard as text, within 100 columns."""

import textwrap
import unicodedata
from dataclasses import replace

from algoperf_like._core.report import tables, words
from algoperf_like._core.report.costs import cost_tables
from algoperf_like._core.report.tables import Table
from algoperf_like._core.scoring.leaderboard import Leaderboard

_WIDTH = 100
_GAP = "  "
_MOST_PAIRS = 15


def as_table(board: Leaderboard) -> str:
    """Details first and the ranking last, which is what stays on the screen after a run."""
    clocks = board.clocks if board.results.is_experiment else [board.clock]
    times = [text_table(tables.time_table(board, clock)) for clock in clocks]
    times += map(text_table, cost_tables(board))
    variants = [text_table(table) for table in [tables.variant_table(board)] if table.rows]
    ranking = text_table(tables.ranking_table(board))
    verdict = _paragraphs(words.headline(board))
    title = _paragraphs([f"Results: {words.setting(board)}"])
    if len(board.standings) == 1:
        return "\n\n".join([title, verdict, *times, *variants, ranking])
    parts = [title, *times, *variants, _pairs(board), ranking, _rank_moves(board), verdict]
    return "\n\n".join(filter(None, parts))


def _pairs(board: Leaderboard) -> str:
    shown = board.comparisons
    if len(shown) > _MOST_PAIRS:
        place = {standing.name: index for index, standing in enumerate(board.standings)}
        shown = [c for c in shown if place[c.submission] in (0, place[c.rival] - 1)]
        if stored := set(board.results.from_reference):
            shown = [c for c in board.comparisons if not {c.submission, c.rival} <= stored]
    table = tables.pair_table(shown)
    if len(shown) < len(board.comparisons):
        own = "your pairs" if board.results.from_reference else "the leader's pairs and neighbours"
        rest = f"Shown: {own}. --format=markdown has every pair."
        table = replace(table, notes=[*table.notes, rest])
    lines = [table.title]
    for submission, rival, speedup, verdict, left_out in table.rows:
        factor = "" if speedup == "none" else f"{speedup}, "
        lines.append(_wrapped(f"{submission} vs {rival}: {factor}{verdict}", _GAP, _GAP * 3))
        if left_out:
            lines.append(_wrapped(left_out, _GAP * 3, _GAP * 3))
    return "\n".join([*lines, _paragraphs(table.notes, _GAP)])


def _rank_moves(board: Leaderboard) -> str:
    if len(board.bases) < 2:
        return ""
    moves = []
    for standing in board.standings:
        ranks = [standing.rank, *standing.robustness.rank_without.values()]
        if min(ranks) < max(ranks):
            moves.append(f"{standing.name} {min(ranks)} to {max(ranks)}")
    if not moves:
        return "Leaving out any one workload changes no rank."
    return _paragraphs([f"Leaving out one workload moves these ranks: {', '.join(moves)}."])


def text_table(table: Table) -> str:
    """Columns that do not fit continue in a further block, which repeats the first column."""
    cells = [[words.visible(cell) for cell in row] for row in [table.header, *table.rows]]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    blocks = [[0]]
    for column in range(1, len(widths)):
        needed = sum(len(_GAP) + widths[index] for index in [*blocks[-1], column])
        if needed > _WIDTH and len(blocks[-1]) > 1:
            blocks.append([0])
        blocks[-1].append(column)

    def line(row: list[str], block: list[int]) -> str:
        return "".join(_GAP + row[i] + " " * (widths[i] - _width(row[i])) for i in block).rstrip()

    body = "\n\n".join("\n".join(line(row, block) for row in cells) for block in blocks)
    notes = ["", _paragraphs(table.notes, _GAP)] if table.notes else []
    return "\n".join([table.title, body, *notes])


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _paragraphs(texts: list[str], indent: str = "") -> str:
    return "\n".join(_wrapped(text, indent, indent) for text in texts)


def _wrapped(text: str, first: str, later: str) -> str:
    return textwrap.fill(
        words.visible(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )
