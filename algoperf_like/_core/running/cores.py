"""Which CPU cores a command may use, and which of them it takes."""

import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import StorageError
from algoperf_like._core.records.locks import Locks

_MOST_COMMANDS_A_CORE = 64
# Cores of one kind differ a little in their top speed, and an efficiency core by much more.
_LIKE_CAPACITY = 0.9
_DEVICES = Path("/sys/devices")
_claims = ExitStack()


def usable_cores_in_order() -> tuple[list[int], int]:
    """The usable cores, and how many are physical. Idle ones come first, hyperthreads last.

    Efficiency cores are left out, since a rival would take longer on one.
    """
    if not hasattr(os, "sched_getaffinity"):  # macOS, which fills its performance cores first
        if fast := sysctl("hw.perflevel0.physicalcpu"):
            return list(range(int(sysctl("hw.perflevel0.logicalcpu") or fast))), int(fast)
        count = os.cpu_count() or 1
        return list(range(count)), psutil.cpu_count(logical=False) or count
    load = dict(enumerate(psutil.cpu_percent(interval=0.05, percpu=True)))
    usable = sorted(_fastest(os.sched_getaffinity(0)), key=lambda core: load.get(core, 0) > 50)
    first_threads: dict[int, int] = {}
    for core in usable:
        first_threads.setdefault(min(hyperthreads([core])), core)
    physical = list(first_threads.values())
    return physical + [core for core in usable if core not in physical], len(physical)


def hyperthreads(cores: Iterable[int]) -> set[int]:
    """These cores, and those that share their hardware."""
    found = set(cores)
    lists = (f"system/cpu/cpu{core}/topology/thread_siblings_list" for core in found)
    return found.union(*map(_numbers_in, lists))


def sysctl(name: str) -> str:
    """Returns what macOS says of its hardware, or nothing where the name is unknown."""
    if program := shutil.which("sysctl") or shutil.which("/usr/sbin/sysctl"):
        return subprocess.run([program, "-n", name], capture_output=True, text=True).stdout.strip()
    return ""


def _fastest(cores: set[int]) -> set[int]:
    """Those of the fastest kind. Linux lists Intel's, and gives Arm's a capacity."""
    cores = cores & _numbers_in("cpu_core/cpus") or cores
    capacity = {c: max(_numbers_in(f"system/cpu/cpu{c}/cpu_capacity"), default=0) for c in cores}
    return {core for core in cores if capacity[core] >= _LIKE_CAPACITY * max(capacity.values())}


def _numbers_in(name: str) -> set[int]:
    """Reads a list such as 0-3,8 from the kernel. It is empty where the file is absent."""
    found: set[int] = set()
    with suppress(OSError):
        for span in (_DEVICES / name).read_text().replace(",", " ").split():
            ends = list(map(int, span.split("-")))
            found.update(range(ends[0], ends[-1] + 1))
    return found


def machine_locks() -> Locks:
    """Returns the locks by which a user's commands divide this machine."""
    return Locks(Path(tempfile.gettempdir()) / f"algoperf-like-cores-{os.getuid()}")


def claim_cores(cores: list[int], count: int, physical: int) -> list[int]:
    """Those that the fewest of the user's other commands hold, until `release_cores`.

    Load cannot tell: a command that has only just started shows none, and a full machine no gap.
    """
    release_cores()
    choices = cores[:physical] if count <= physical else cores
    taken: list[int] = []
    with suppress(StorageError, InputError):
        locks = _claims.enter_context(machine_locks())
        for holder in range(_MOST_COMMANDS_A_CORE):
            for core in choices:
                if len(taken) < count and core not in taken and locks.take((core, holder)):
                    taken.append(core)
    return taken if len(taken) == count else cores[:count]


def release_cores() -> None:
    _claims.close()


def cpu_quota(root: Path = Path("/")) -> float:
    """A container may see many cores and be allowed the time of few, by any cgroup above it."""
    groups = ["/"]
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
        entries = (line.split(":", 2) for line in lines)
        groups += [path for _, kinds, path in entries if not kinds or "cpu" in kinds.split(",")]
    quotas, top = [math.inf], root / "sys/fs/cgroup"
    for group in (Path(path.lstrip("/")) for path in groups):
        for level in (group, *group.parents):
            version_1 = [top / "cpu" / level / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
            for files in (version_1, [top / level / "cpu.max"]):
                with suppress(OSError, ValueError):  # "max" stands for no quota, and so does -1
                    quota, period = map(int, " ".join(f.read_text() for f in files).split())
                    quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)
