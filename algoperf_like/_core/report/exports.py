"""The leaderboard as JSON, CSV, Markdown and LaTeX. Users' names stay text in each."""

import csv
import io
import json
import math
import re
from collections.abc import Callable
from typing import Any

from algoperf_like._core.report import words
from algoperf_like._core.report.costs import cost_json, cost_tables
from algoperf_like._core.report.tables import Table, all_tables
from algoperf_like._core.report.terminal import as_table
from algoperf_like._core.scoring.leaderboard import Comparison, Leaderboard, Standing, Time
from algoperf_like._core.scoring.spread import LEVEL

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # `\\` would read [ and * as options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_LATEX_COLUMNS = 4  # besides the first, so that a table fits a page
# An underscore inside a word is no emphasis, and reads better bare.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
_MARKDOWN_LIST = re.compile(r"^(\d*)([-+.)=])(?= |$)")


def as_json(board: Leaderboard) -> str:
    results = board.results
    document = {
        "suite": results.suite,
        "tuning_ruleset": results.tuning_ruleset,
        "clock": board.clock,
        "integral": board.options.integral,
        "best_trial": board.options.best_trial,
        "interval_level": LEVEL,
        "workloads": board.bases,
        "held_out": [name for name in results.base_of_variants() if name in results.held_out],
        "from_reference": results.from_reference,
        "verdict": " ".join(words.headline(board)),
        "submissions": {s.name: _json_standing(board, s) for s in board.standings},
        "comparisons": [_json_comparison(pair) for pair in board.comparisons],
        "costs": cost_json(board),
        "notes": words.interval_notes(board),
        "warnings": board.warnings,
    }
    return json.dumps(document, indent=2, allow_nan=False)


def _json_standing(board: Leaderboard, standing: Standing) -> dict[str, Any]:
    robustness = standing.robustness
    return {
        "rank": standing.rank,
        "score": standing.score,
        "interval": standing.interval,
        "targets_reached": len(board.solved(standing)),
        "passes_per_step": standing.passes_per_step,
        "time_to_target": {n: _finite(t.median) for n, t in standing.times[board.clock].items()},
        "ratio_to_best": {name: _finite(ratio) for name, ratio in standing.ratios.items()},
        "clocks": {
            clock: {name: _json_time(time) for name, time in times.items()}
            for clock, times in standing.times.items()
        },
        "robustness": {
            "variant_slowdown": {name: _finite(x) for name, x in robustness.slowdowns.items()},
            "share_of_variants_solved": robustness.share_solved,
            "rank_without": robustness.rank_without,
        },
    }


def _json_time(time: Time) -> dict[str, Any]:
    return {
        "median": _finite(time.median),
        "interval": time.interval and [_finite(end) for end in time.interval],
        "studies": [_finite(study) for study in time.studies],
        "is_bound": time.is_bound,
    }


def _json_comparison(pair: Comparison) -> dict[str, Any]:
    return {
        "submission": pair.submission,
        "rival": pair.rival,
        "speedup": pair.speedup.factor,
        "interval": pair.speedup.interval,
        "verdict": pair.speedup.verdict.value,
        "more_studies": pair.speedup.more_studies,
        "workloads": pair.workloads,
        "only_submission_solves": pair.only_submission,
        "only_rival_solves": pair.only_rival,
        "neither_solves": pair.neither,
    }


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def as_csv(board: Leaderboard) -> str:
    """One row a submission. A miss is inf, and an interval that does not exist is empty."""
    header = ["submission", "score", "score_low", "score_high", "rank", "targets_reached", "clock"]
    for workload in board.results.workloads:
        header += [workload, f"{workload}_low", f"{workload}_high", f"{workload}_is_bound"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_text, header))
    for standing in board.standings:
        row = [_csv_text(standing.name), standing.score, *(standing.interval or ("", ""))]
        row += [standing.rank, len(board.solved(standing)), board.clock]
        for time in standing.times[board.clock].values():
            row += [time.median, *(time.interval or ("", "")), time.is_bound]
        writer.writerow(row)
    return text.getvalue().rstrip("\n")


def _csv_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    text = words.visible(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_markdown(board: Leaderboard) -> str:
    parts = [
        _markdown(" ".join(words.headline(board))),
        _markdown(f"Rules: {words.setting(board)}."),
    ]
    parts += map(markdown_table, [*all_tables(board), *cost_tables(board)])
    if board.warnings:
        parts += ["## Warnings", "\n".join(f"- {_markdown(text)}" for text in board.warnings)]
    return "\n\n".join(parts)


def markdown_table(table: Table) -> str:
    rows = [[_markdown(cell) for cell in row] for row in [table.header, *table.rows]]
    rows.insert(1, ["---"] * len(table.header))
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([f"## {table.title}", lines, *map(_markdown, table.notes)])


def _markdown(text: str) -> str:
    text = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", words.visible(text).strip())
    text = _MARKDOWN_LIST.sub(r"\1\\\2", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_latex(board: Leaderboard) -> str:
    comments = [r"Needs \usepackage{booktabs}.", *map(_latex, board.warnings)]
    floats = [
        _latex_table(table, words.setting(board))
        for table in [*all_tables(board), *cost_tables(board)]
    ]
    return "\n\n".join(["\n".join(f"% {comment}" for comment in comments), *floats])


def _latex_table(table: Table, setting: str) -> str:
    caption = _latex(" ".join([f"{table.title}: {setting}.", *table.notes]))
    prose = r"lllp{0.2\linewidth}p{0.2\linewidth}" if table.ends_in_remark else None
    blocks = table.blocks(_LATEX_COLUMNS)
    tabulars = [_tabular(block, prose or "l" * len(block[0])) for block in blocks]
    opening = [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{caption}}}"]
    return "\n".join([*opening, "\n\\par\\medskip\n".join(tabulars), r"\end{table}"])


def _tabular(rows: list[list[str]], columns: str) -> str:
    header, *body = (" & ".join(map(_latex, row)) + r" \\" for row in rows)
    opening = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule"]
    return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}"])


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", words.visible(text).translate(_LATEX_ESCAPES))


FORMATS: dict[str, Callable[[Leaderboard], str]] = {
    "table": as_table,
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}
