"""`cards.json`: what `measure` found for one trained model of each workload."""

import math
import typing
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any

from algoperf_like._core.records.files import reading_record, write_record

CARDS_FILE = "cards.json"
INPUT_BOUND_SHARE = 0.1  # of training spent waiting


@dataclass(frozen=True)
class Timing:
    """Of calls made one after another, each with one batch."""

    batch_size: int
    calls: int
    mean_ms: float
    median_ms: float
    p90_ms: float
    p99_ms: float
    examples_per_s: float


@dataclass(frozen=True)
class Precision:
    weight_bytes: int  # parameters and the model's state
    metrics: dict[str, float | None]  # on the whole validation split; None if not finite
    timing: Timing | None
    failure: str | None = None  # why the model does not run in this precision


@dataclass(frozen=True)
class Training:
    """Steps on a batch that is already on the device."""

    batch_size: int
    examples_per_s: float
    flops_per_step: int  # of the model's passes, without the optimizer's own arithmetic
    peak_flops_per_s: float  # of all the devices that train
    share_of_peak: float


@dataclass(frozen=True)
class Energy:
    meter: str  # what it covers
    inferences_per_joule: float  # at batch 1
    batched_inferences_per_joule: float  # at the batch size with the most throughput
    training_watts: float
    training_joules: float  # training_watts for the scored seconds of the measured trial


@dataclass(frozen=True)
class Algorithm:
    """One submission on the workload."""

    lines: int
    tuned: list[str]  # the hyperparameters that differ between its trials
    optimizer_state_bytes: int
    seconds_to_target: list[float | None]  # by study; None is a miss
    examples_to_target: list[float | None]


@dataclass(frozen=True)
class Feed:
    """One loader in one setting."""

    loader: str
    workers: int | None  # None if it has no such setting, or chose for itself
    prefetch: int
    batch_size: int
    first_batch_s: float
    examples_per_s: float  # with nothing else running
    # While it feeds training. None at another batch size than the trial's.
    waiting_share: float | None
    training_examples_per_s: float | None


@dataclass(frozen=True)
class Pipeline:
    own_loader: str | None  # None if training draws its batches on the device
    trial_input_share: float  # of the trial's scored time, by its own clock
    unfed_examples_per_s: float  # training as the feeds do, but with no loader
    feeds: list[Feed]  # each loader's first is in the setting that training uses


@dataclass(frozen=True)
class Card:
    submission: str
    trial: str  # its folder, from the experiment's
    trial_scored_s: float  # tells the trial from a later one in the same folder
    hardware: dict[str, Any]
    metric: str
    validation_examples: int
    parameters: int
    inference_flops: int  # for one example
    latency: Timing
    throughput: list[Timing]
    latency_bound_ms: float
    best_within_bound: Timing | None
    precisions: dict[str, Precision]
    training: Training
    energy: Energy | str  # or why it is unavailable
    algorithms: dict[str, Algorithm]
    pipeline: Pipeline
    disturbed: bool  # other load took the core


def write_cards(folder: Path, cards: dict[str, Card]) -> None:
    write_record(folder / CARDS_FILE, {"cards": {name: asdict(c) for name, c in cards.items()}})


def read_cards(folder: Path) -> dict[str, Card]:
    """By workload. Empty if `measure` has not run."""
    if not (folder / CARDS_FILE).exists():
        return {}
    with reading_record(folder / CARDS_FILE) as fields:
        return _typed(fields["cards"], dict[str, Card], "cards")


def _typed(value: Any, kind: Any, where: str) -> Any:
    """JSON as the annotation `kind`, or a ValueError that names the field."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is UnionType:
        return value if type(value) in parts[1:] else _typed(value, parts[0], where)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        hints = typing.get_type_hints(kind)
        return kind(**{key: _typed(value[key], hints[key], f"{where}.{key}") for key in hints})
    if origin is dict and isinstance(value, dict):
        return {key: _typed(item, parts[1], f"{where}.{key}") for key, item in value.items()}
    if origin is list and isinstance(value, list):
        return [_typed(item, parts[0], where) for item in value]
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return value
    if kind is Any or (kind is not float and type(value) is kind):
        return value
    raise ValueError(f"{where} has a value of the wrong kind")
