"""Where the built-in workloads, suites and submissions lie. Finding them imports none of them."""

import importlib.metadata
import importlib.util
from pathlib import Path

from algoperf_like._core.records.files import read_json

WORKLOAD_ENTRY_POINTS = "algoperf_like.workloads"
PACKAGE = Path(__file__).parents[2]
# Inside the package once it is installed, and beside it in a checkout.
SUBMISSIONS, WORKLOADS = (
    Path(str(importlib.util.find_spec(f"algoperf_like.{name}").origin)).resolve().parent  # type: ignore[union-attr]
    for name in ("_submissions", "_workloads")
)
REFERENCE = SUBMISSIONS / "reference"


def builtin_submissions() -> dict[str, Path]:
    files = sorted(SUBMISSIONS.glob("[!_]*.py"))
    return {path.stem: path for path in files}


def named_submissions() -> dict[str, Path]:
    """The baselines, and the single settings that the suite `speedrun` ships."""
    files = sorted(SUBMISSIONS.glob("speedrun/[!_]*.py"))
    return builtin_submissions() | {path.stem: path for path in files}


def published_space(baseline: str, tuning_ruleset: str) -> Path | None:
    """The file of the search space that AlgoPerf published for a baseline, if there is one."""
    path = SUBMISSIONS / "published" / tuning_ruleset / f"{baseline}.json"
    return path if path.is_file() else None


def builtin_workloads() -> dict[str, str]:
    return read_json(WORKLOADS / "catalog.json")


def workload_modules() -> dict[str, str]:
    """The module of every base workload that has a name: ours, and those of installed plug-ins."""
    plug_ins = importlib.metadata.entry_points(group=WORKLOAD_ENTRY_POINTS)
    ours = builtin_workloads()
    return ours | {entry.name: entry.module for entry in plug_ins if entry.name not in ours}


def workload_folder(module: str) -> Path | None:
    """The folder of a workload's module, which also holds its target files."""
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        return None
    return Path(spec.origin).parent if spec and spec.origin else None
