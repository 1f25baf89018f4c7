"""A process's cores and lifetime, and the watch by which its parent sees it hang."""

import ctypes
import math
import multiprocessing
import os
import pkgutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SHARED_GPU = "ALGOPERF_LIKE_SHARED_GPU"  # set in a worker whose seconds therefore mean nothing


def usable_cores() -> int:
    """Returns the number of cores that this process is pinned to, or else the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def die_with_parent() -> None:
    """Ends a child process with its parent, even if that is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Watch(ctypes.Structure):
    """What a worker is doing, in memory that its parent shares."""

    _fields_ = (
        ("turn", ctypes.c_uint64),  # changes whenever the worker moves on
        ("limit_s", ctypes.c_double),
        ("stop_limit_s", ctypes.c_double),  # once it has been asked to stop
        ("activity", ctypes.c_wchar * 500),
    )


_watch = Watch(0, math.inf, math.inf, "")


def show_to_parent(watch: Watch) -> None:
    global _watch
    _watch = watch


@contextmanager
def watched(activity: str, limit_s: float, stop_limit_s: float = math.inf) -> Iterator[None]:
    """The worker is killed if this takes longer. `activity` goes before "did not end"."""
    outer = _watch.activity, _watch.limit_s, _watch.stop_limit_s
    _show(activity[-499:], limit_s, stop_limit_s)
    try:
        yield
    finally:
        _show(*outer)


def _show(activity: str, limit_s: float, stop_limit_s: float) -> None:
    _watch.turn += 1
    _watch.activity, _watch.limit_s, _watch.stop_limit_s = activity, limit_s, stop_limit_s


@dataclass(frozen=True)
class Remote:
    """Stands for a module, a class or a function, and imports it only when it is called.

    So the parent can name a worker's job without importing JAX. A caller imports the real one under
    TYPE_CHECKING, where its arguments are checked all the same.
    """

    path: str

    def __getattr__(self, name: str) -> "Remote":
        if name.startswith("__") or name == "path":
            raise AttributeError(name)
        return Remote(f"{self.path}.{name}")

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self.path)(*arguments)


def cache_home() -> Path:
    """A user with no home gets a place that cannot be written."""
    home = os.path.expanduser("~")  # noqa: PTH111 - Path.home() would raise
    return Path(
        os.environ.get("XDG_CACHE_HOME") or Path(os.devnull if home == "~" else home, ".cache")
    )
