"""Does a training algorithm reach a target sooner than a fairly tuned baseline?

The names in `__all__` and in `image_set` are the whole Python interface. See docs/python.md.
"""

import pkgutil as _pkgutil
import typing as _typing

if _typing.TYPE_CHECKING:
    from algoperf_like._core.api.leaderboard import Leaderboard, score, write_report
    from algoperf_like._core.api.results import Results, load_results
    from algoperf_like._core.api.running import run
    from algoperf_like._core.errors import InputError
    from algoperf_like._core.records.files import StorageError

__all__ = [
    "InputError",
    "Leaderboard",
    "Results",
    "StorageError",
    "load_results",
    "run",
    "score",
    "write_report",
]

# Imported on first use: `--help` stays instant, and a worker limits its threads before NumPy loads.
_HOMES = {
    "InputError": "errors",
    "Leaderboard": "api.leaderboard",
    "Results": "api.results",
    "StorageError": "records.files",
    "load_results": "api.results",
    "run": "api.running",
    "score": "api.leaderboard",
    "write_report": "api.leaderboard",
}

if not _typing.TYPE_CHECKING:  # a type checker would take any misspelt name for granted

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return _pkgutil.resolve_name(f"{__name__}._core.{_HOMES[name]}:{name}")

    def __dir__() -> list[str]:
        return __all__
