"""What the report says: its sections in order, with their tables, plots and captions."""

import base64
import re
from collections import Counter
from dataclasses import dataclass, field

from matplotlib.figure import Figure

from algoperf_like._core.records.trial import Outcome
from algoperf_like._core.report import costs, log_plots, score_plots, tables, trial_plots, words
from algoperf_like._core.report.canvas import as_pdf, as_svg
from algoperf_like._core.report.card_details import detail_tables
from algoperf_like._core.report.cards import card_table, current_cards
from algoperf_like._core.report.layout import Table
from algoperf_like._core.report.system_plots import front_plot, throughput_plot
from algoperf_like._core.scoring.leaderboard import Leaderboard


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    svg: bytes
    pdf: bytes
    title: str = ""

    @property
    def uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


@dataclass(frozen=True)
class Panel:
    """A card, with the tables behind it folded away."""

    card: Table
    details: list[Table]


Part = Plot | Table | Panel | str


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Part]
    caveats: list[str] = field(default_factory=list)


def all_sections(board: Leaderboard) -> list[Section]:
    """A lone submission's times lead, since its score says little."""
    if len(board.standings) == 1:
        first = [_times(board), _ranking(board), _profiles(board)]
    else:
        first = [_ranking(board), _pairs(board), _profiles(board), _times(board)]
    rest = [_curves, _hparams, _tuning, _robustness, _wall_time, _cost]
    return first + [section(board) for section in rest] + _cards(board) + _training_logs(board)


def _plot(name: str, figure: Figure | None, caption: str, title: str = "") -> list[Part]:
    return [Plot(name, caption, as_svg(figure), as_pdf(figure), title)] if figure else []


def _ranking(board: Leaderboard) -> Section:
    caption = "Scores, with their 90% intervals where there are two studies or more."
    plot = _plot("scores", score_plots.score_plot(board), caption)
    return Section("Leaderboard", [tables.ranking_table(board), *plot])


def _pairs(board: Leaderboard) -> Section:
    """The user's own lead, since the page folds away all but the first rows."""
    own = board.own_comparisons
    pairs = own + [pair for pair in board.comparisons if pair not in own]
    return Section(tables.PAIRS_TITLE, [tables.pair_table(pairs)])


def _profiles(board: Leaderboard) -> Section:
    caption = (
        "The share of workloads that a submission solves within a multiple of the fastest time. "
        "Higher is better, and the score is the line's mean height."
    )
    plot = _plot("profiles", score_plots.profile_plot(board), caption)
    return Section("Performance profiles", plot)


def _times(board: Leaderboard) -> Section:
    caption = (
        "Markers are medians over studies, lines their 90% intervals, and grey ticks single "
        "studies. An arrowhead means that the interval runs on; an open marker is a bound."
    )
    plot = _plot("times", score_plots.time_plot(board), caption)
    return Section("Time to target", [*plot, *(tables.time_table(board, c) for c in board.clocks)])


def _curves(board: Leaderboard) -> Section:
    parts = []
    for clock in board.clocks:
        caption = (
            f"Validation metric against {words.UNITS[clock]}, for the best trial of the median "
            "study. The dashed grey line is the target. The axes leave out the start of training."
        )
        if board.results.from_reference:
            caption += " The reference has no curves: a lone marker is where its trial ended."
        parts += _plot(f"curves_{clock}", trial_plots.curve_plot(board, clock), caption)
    effect = "The trials shown were not, since a beaten trial is never its study's best."
    return Section("Training curves", parts, _beaten(board, effect if _own_clock(board) else ""))


def _training_logs(board: Leaderboard) -> list[Section]:
    parts: list[Part] = []
    for number, workload in enumerate(board.results.workloads, start=1):
        if trials := log_plots.logged_trials(board.results, workload):
            caption = f"{workload}: its first logged trials, {log_plots.MOST_TRIALS} at most."
            parts += _plot(f"log_{number}", log_plots.log_plot(trials), caption, workload)
    return [Section("Training logs", parts)] if parts else []


def _hparams(board: Leaderboard) -> Section:
    parts: list[Part] = []
    taken: set[str] = set()
    for standing in board.standings:
        name = "hparams_" + re.sub(r"[^a-z0-9_-]", "_", standing.name.lower())[:80]
        while name in taken:
            name += "_"
        taken.add(name)
        caption = f"{standing.name}: every trial, against each hyperparameter that varied."
        parts += _plot(name, trial_plots.hparam_plot(board, standing.name), caption, standing.name)
    if not parts:
        return Section("Hyperparameters", ["No hyperparameter varied between trials."])
    guide = (
        "Each mark is one trial, coloured by workload. Its height is its time to target over the "
        "best median time on its workload, so lower is better. All hyperparameters vary at once: "
        "a trend is a hint."
    )
    effect = "Their times are unknown, so they have a row of their own."
    return Section("Hyperparameters", [guide, *parts], _beaten(board, effect))


def _tuning(board: Leaderboard) -> Section:
    title = "The worth of more tuning"
    if all(len(study.trials) < 2 for study in board.results.studies):
        return Section(title, ["No study has more than one trial."])
    points = (
        "What the best of so many trials, drawn at random from a study, can expect: 1 at the best "
        "median time, and 0 at 4x that or for a miss. It is a mean over studies and workloads "
        "with no held-out rule, so it need not end at the score."
    )
    metric = (
        "The best validation metric to expect from so many trials. The dashed grey line is the "
        "target. Trials may stop there, so none counts as better than the target."
    )
    parts = _plot("tuning_points", trial_plots.expected_points_plot(board), points)
    parts += _plot("tuning_metric", trial_plots.expected_metric_plot(board), metric)
    effect = (
        "They count as they stood when stopped, so these lines understate what few trials give."
    )
    return Section(title, parts, _beaten(board, effect))


def _robustness(board: Leaderboard) -> Section:
    variants, ranks = tables.variant_table(board), tables.rank_table(board)
    parts: list[Part] = [ranks] if ranks.rows and board.comparisons else []
    parts.append(variants if variants.rows else "No variants of the workloads were run.")
    return Section("Robustness", parts)


def _wall_time(board: Leaderboard) -> Section:
    caption = (
        "The time clock counts training steps, input and evaluation weights, and leaves out "
        "evaluation and saving. It counts compilation only where the suite says so."
    )
    if not board.results.is_experiment:
        caption = "Up to each trial's last evaluation. 'Training steps' is all of the scored time."
    parts = _plot("wall_time", score_plots.wall_plot(board), caption)
    counts = Counter((study.submission, trial.outcome) for study, trial in board.results.trials())
    if board.results.is_experiment:
        rows = [[s.name, *(str(counts[s.name, o]) for o in Outcome)] for s in board.standings]
        header = ["Submission", *(o.value.replace("_", " ").capitalize() for o in Outcome)]
        parts.append(Table("How the trials ended", header, rows))
    return Section("Where the wall time went", parts or ["The logs do not record it."])


def _cost(board: Leaderboard) -> Section:
    parts: list[Part] = [*costs.cost_tables(board)]
    if not parts:
        return Section("Cost", ["Unknown: give --price_per_hour or --price_table."])
    front = "The grey line is the front: no submission is both faster and cheaper than one on it."
    captions = {
        "cost_to_target": "Time against dollars to target. At one price they rise together.",
        "cost_of_tuning": "Time to target against the dollars that a study spends to find it.",
    }
    for name, caption in captions.items():
        figure = front_plot(board, with_tuning=name == "cost_of_tuning")
        parts += _plot(name, figure, f"{caption} {front} Misses are left out.")
    return Section("Cost", parts)


def _cards(board: Leaderboard) -> list[Section]:
    if board.results.folder is None:
        return []
    title = "The trained models"
    cards, warnings = current_cards(board.results.folder)
    if not cards:
        hint = "`algoperf-like measure` adds their latency, throughput, size, energy and input."
        return [Section(title, [hint], warnings)]
    guide = (
        "A card for each workload, under NVIDIA's PLASTER headings: programmability, latency, "
        "accuracy, size of model, throughput, energy and rate of learning."
    )
    panels = [
        Panel(card_table(workload, card, board.options.prices), detail_tables(card))
        for workload, card in cards.items()
    ]
    caption = "Inference throughput in float32. An open marker breaks its card's latency bound."
    plot = _plot("throughput", throughput_plot(cards), caption)
    return [Section(title, [guide, *panels, *plot], warnings)]


def _own_clock(board: Leaderboard) -> bool:
    return board.clock == board.results.clock


def _beaten(board: Leaderboard, effect: str) -> list[str]:
    outcomes = [trial.outcome for _, trial in board.results.trials()]
    if Outcome.BEATEN not in outcomes:
        return []
    return [
        f"Trials stopped early as beaten by an earlier trial of their study: "
        f"{outcomes.count(Outcome.BEATEN)} of {len(outcomes)}. {effect}"
    ]
