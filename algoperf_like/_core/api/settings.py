"""What shapes a run, whether it came as flags or as arguments. None means the suite's own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.experiment import Rules
from algoperf_like._core.running.part import Part
from algoperf_like._core.running.request import Request
from algoperf_like._core.source import Source
from algoperf_like._core.suite import Suite
from algoperf_like._core.workload import WorkloadRef

CLOCKS = ("time", "steps")
VARIANTS = ("none", "all", "held_out")
BUDGETS = ("official", "calibrated")


@dataclass(frozen=True)
class Tuning:
    """The settings that every command on a folder must share. Each has its flag's name."""

    tuning_ruleset: str = "external"
    num_tuning_trials: int | None = None
    clock: str = "time"
    rng_seed: int = 0
    max_global_steps: int | None = None
    stop_beaten: bool = True
    precision: str | None = None
    matmul_precision: str | None = None
    batch_size: int | None = None
    accumulation_steps: int = 1
    dispatch: str = "auto"

    def rules(self, suite: Suite) -> Rules:
        self_tuning = self.tuning_ruleset == "self"
        if self_tuning and (self.num_tuning_trials or 1) > 1:
            raise InputError("--num_tuning_trials: self-tuning has one trial in a study")
        suites_own: dict[str, Any] = {
            "num_tuning_trials": 1 if self_tuning else suite.num_tuning_trials,
            "precision": suite.precision,
            "matmul_precision": suite.matmul_precision,
        }
        return Rules(
            suite=suite.name,
            budget_factor=suite.self_tuning_budget_factor if self_tuning else 1.0,
            compile_on_clock=suite.compile_on_clock,
            setup_on_clock=suite.setup_on_clock,
            **suites_own | {name: value for name, value in vars(self).items() if value is not None},
        )


@dataclass(frozen=True)
class Settings:
    folder: Path
    sources: list[Source]
    suite: Suite
    refs: list[WorkloadRef]
    rules: Rules
    variants: str
    num_studies: int | None = None
    budget: str = "official"
    search_space_file: Path | None = None
    point: dict[str, Any] | None = None  # the one to train, completed from the search space
    alias: str | None = None  # the submission's name, if it is not its file's
    part: Part | None = None
    against: str | None = None
    overwrite: bool = False
    allow_mixed_hardware: bool = False
    checkpoint_every_s: float = Request.checkpoint_every_s
    keep_weights: bool | None = None
    log_every: int | None = None
    logs: tuple[str, ...] = ()
    command: str | None = None  # that resumes the run


def usual_variants(suite: Suite, workloads_are_named: bool) -> str:
    return "held_out" if suite.held_out and not workloads_are_named else "none"
