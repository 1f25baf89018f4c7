"""Tells a sweep file of Weights & Biases, in YAML or JSON, from a search space."""

from contextlib import suppress
from pathlib import Path

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import read_bytes
from algoperf_like._tuning.wandb_sweep import sweep_advice

_LARGEST_SWEEP = 100_000  # bytes, since YAML is slow to read


def refuse_sweep(path: Path) -> None:
    """Raises InputError with the translation. Any other file is left to the reader of JSON."""
    import yaml  # type: ignore[import-untyped]

    content = read_bytes(path)
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        if len(content) <= _LARGEST_SWEEP and (advice := sweep_advice(yaml.safe_load(content))):
            raise InputError(f"{path}: {advice}")
