"""Requests that need no worker."""

from pathlib import Path

from algoperf_like._core.records.experiment import Rules, WorkloadEntry
from algoperf_like._core.running.plan import Arena, Entrant, Request
from algoperf_like._core.source import Source
from algoperf_like._core.workload import WorkloadRef
from algoperf_like._tuning.search_space import SearchSpace


def request_for(folder, submissions="ab"):
    """Two studies of three trials, on the workloads v and w."""
    arenas = [
        Arena(WorkloadRef(name, name), WorkloadEntry(name, "loss", False, 1.0, 100, ""), [], 1)
        for name in ("v", "w")
    ]
    space = SearchSpace({}, ({}, {}, {}))
    entrants = [Entrant(Source(Path(f"{name}.py"), ()), space, 3) for name in submissions]
    return Request(folder, Rules(None, "external", "time", 0, 3), arenas, entrants, 2)
