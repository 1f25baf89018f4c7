"""`report` on a folder of `shortlist`: every setting that was tried, and how it did."""

from pathlib import Path

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.trial import Outcome, TrialResult
from algoperf_like._core.report import page, words
from algoperf_like._core.report.config import FigureConfig
from algoperf_like._core.report.latex import latex_document, table_name
from algoperf_like._core.report.layout import Table
from algoperf_like._core.report.sections import Section
from algoperf_like._core.scoring.caveats import Caveat, Kind
from algoperf_like._core.scoring.searches import Setting, read_search

_RULES = "a search, on one seed a trial, in steps"
_ORDER = (
    "Settings that met the most workloads come first: the best all-rounder, and then each time the "
    "one that helps the list most."
)


def write_search_report(folder: Path, output: Path, config: FigureConfig, command: str) -> Path:
    """Returns the page's path."""
    searches, waiting = read_search(folder)
    if not searches:
        raise InputError(f"{folder}: none of the search's trials has finished yet")
    sentence = f"PARTIAL: {words.count(waiting, 'trial')} of the search did not finish."
    caveats = [Caveat(Kind.PARTIAL, sentence, "Repeat `shortlist`.")] if waiting else []
    sections = [Section(name, [*_tables(name, own)]) for name, own in searches.items()]
    floats = {}
    for name, own in searches.items():
        for table in _tables(name, own):
            path = f"{page.TABLE_FOLDER}/{name}_{table_name(table)}.tex"
            floats[path] = latex_document([table], _RULES, caveats)
    tried = [f"{words.count(len(own), 'setting')} of {name}" for name, own in searches.items()]
    results = (r for own in searches.values() for s in own for r in s.results.values())
    machines = {repr(result.hardware): result.hardware for result in results if result.hardware}
    return page.write_page(
        output,
        sections,
        config,
        floats,
        caveats,
        [command],
        shown=[],
        submissions=0,
        methods="",
        headline=[
            *map(str, caveats),
            f"The search tried {words.joined(tried)}.",
            "These trials chose the settings, so they flatter the best. `run` scores them anew.",
        ],
        setting=_RULES,
        hardware=[(hardware, None) for hardware in machines.values()],
    )


def _tables(name: str, settings: list[Setting]) -> list[Table]:
    keys = list(dict.fromkeys(key for setting in settings for key in setting.point))
    workloads = list(dict.fromkeys(w for setting in settings for w in setting.results))
    points, steps = [], []
    for place, setting in enumerate(settings, start=1):
        points.append([str(place), *(str(setting.point.get(key, "")) for key in keys)])
        steps.append([str(place), *(_ending(setting.results.get(w)) for w in workloads)])
    note = "A miss shows its best validation metric. A blank means that it was out of the race."
    return [
        Table(f"Settings, of {name}", ["Setting", *keys], points, [_ORDER]),
        Table(f"Steps to target, of {name}", ["Setting", *workloads], steps, [note]),
    ]


def _ending(result: TrialResult | None) -> str:
    if result is None:
        return ""
    if result.outcome == Outcome.REACHED:
        return words.amount(result.scored_steps, "steps")
    if result.outcome == Outcome.OUT_OF_BUDGET and result.best_metric is not None:
        return f"miss ({words.metric_text(result.best_metric)})"
    return result.outcome.value
