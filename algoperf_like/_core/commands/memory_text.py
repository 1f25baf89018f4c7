"""What `check --compile_for` prints."""

from typing import Any

from algoperf_like._core.errors import visible
from algoperf_like._core.output import plain_table
from algoperf_like._core.training.gpus import GPUS

_RESIDENT = {
    "weights": "weights",
    "gradients": "gradients",
    "optimizer_state": "optimizer",
    "batches": "batches",
}
_TEMPORARIES = {
    "gradient_temporaries": "+ gradient",
    "update_temporaries": "+ update",
    "evaluation_temporaries": "+ evaluation",
}


def machine_name(chip: str, count: int) -> str:
    return f"{count} x {GPUS[chip].product if chip in GPUS else 'TPU'}"


def memory_text(found: dict[str, dict[str, Any]], chip: str, count: int) -> str:
    title = f"GB on each device of {machine_name(chip, count)}"
    if chip not in GPUS:
        rows = [[name, *_sizes(figures, _RESIDENT)] for name, figures in found.items()]
        return (
            f"{title}, without temporaries:\n\n"
            f"{plain_table(['workload', *_RESIDENT.values()], rows)}\n\n"
            "Every program was lowered for a TPU. That proves less than compiling would: JAX can "
            "express each operation there, but the TPU's compiler may still refuse one, and "
            "whether they fit is not known."
        )
    columns = _RESIDENT | _TEMPORARIES | {"peak": "peak"}
    rows = [[n, *_sizes(f, columns), "yes" if f["fits"] else "NO"] for n, f in found.items()]
    limit = _gigabytes(next(iter(found.values()))["limit_bytes"])
    notes = [_advice(name, figures["best"]) for name, figures in found.items() if "best" in figures]
    notes.append(
        "The peak is the first four columns and the largest of the three programs' temporaries. "
        "It leaves out cuDNN's workspace and fragmentation, so keep a margin."
    )
    table = plain_table(["workload", *columns.values(), "fits"], rows)
    return "\n\n".join([f"{title}, where a worker may use {limit}:", table, *notes])


def _advice(name: str, best: dict[str, Any]) -> str:
    size, flags = _gigabytes(best["bytes"]["peak"]), " ".join(best["flags"])
    if best["fits"]:
        return f"{visible(name)} fits in {size} GB with {flags}"
    return (
        f"{visible(name)} does not fit with any accumulation or sharding that was tried. At best "
        f"it takes {size} GB{f', with {flags}' if flags else ''}. Try more devices or a larger GPU."
    )


def _sizes(figures: dict[str, Any], columns: dict[str, str]) -> list[str]:
    return [_gigabytes(figures["bytes"][key]) for key in columns]


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.2f}"
