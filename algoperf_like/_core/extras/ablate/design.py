"""The cells of a factorial study: every combination of the levels of its factors."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from algoperf_like._core.contracts.source import Source
from algoperf_like._core.contracts.workload import WorkloadRef
from algoperf_like._core.extras.ablate.results import Factor
from algoperf_like._core.records.experiment import Rules

OWN_FACTORS = ("submission", "batch_size", "precision", "devices")
HPARAM_PREFIX = "hparams."  # of a switch on the submissions' own settings


@dataclass(frozen=True)
class CellSettings:
    """What one cell trains with."""

    levels: tuple[int, ...]
    folder: str  # named for its values, so that more levels add to a study
    source: Source
    ref: WorkloadRef
    rules: Rules
    devices: int
    hparams: dict[str, Any]  # in place of those of the submission's first setting


@dataclass(frozen=True)
class Design:
    """Each list holds a factor's levels. An empty one leaves the choice to the workload."""

    ref: WorkloadRef
    rules: Rules
    sources: list[Source]
    batch_sizes: list[int]
    precisions: list[str]
    devices: list[int]
    switches: dict[str, dict[str, Any]]  # by config key: each value, by its spelling

    @property
    def factors(self) -> list[Factor]:
        """Those that vary."""
        return [factor for factor in self._given if len(factor.levels) > 1]

    @property
    def compares_within(self) -> bool:
        """Whether several submissions meet under several settings."""
        return len(self.sources) > 1 and len(self.factors) > 1

    def settings(self) -> Iterator[CellSettings]:
        """The baseline first."""
        given = self._given
        for indices in itertools.product(*(range(len(factor.levels)) for factor in given)):
            pairs = list(zip(given, indices, strict=True))
            chosen = [(factor.name, factor.levels[index]) for factor, index in pairs]
            ours = dict(chosen)
            switched = {key: values[ours[key]] for key, values in self.switches.items()}
            hparams = {
                key.removeprefix(HPARAM_PREFIX): switched.pop(key)
                for key in self.switches
                if key.startswith(HPARAM_PREFIX)
            }
            rules = replace(
                self.rules,
                batch_size=int(ours["batch_size"]) if self.batch_sizes else None,
                precision=ours.get("precision", self.rules.precision),
            )
            yield CellSettings(
                tuple(index for factor, index in pairs if len(factor.levels) > 1),
                ",".join([chosen[0][1], *(quote(f"{k}={v}", safe="=") for k, v in chosen[1:])]),
                self.sources[indices[0]],
                replace(
                    self.ref, overrides=tuple(sorted([*self.ref.overrides, *switched.items()]))
                ),
                rules,
                int(ours.get("devices", 1)),
                hparams,
            )

    @property
    def _given(self) -> list[Factor]:
        names = [source.name for source in self.sources]
        own: list[Any] = [names, self.batch_sizes, self.precisions, self.devices]
        given = [*zip(OWN_FACTORS, own, strict=True), *self.switches.items()]
        return [Factor(name, list(map(str, levels))) for name, levels in given if levels]
