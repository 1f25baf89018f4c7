"""Claims GPUs among a user's commands, so that none distorts another's seconds or memory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from algoperf_like._core.messages import say
from algoperf_like._core.records.locks import Locks
from algoperf_like._core.running.cores import machine_locks
from algoperf_like._core.running.machine import GPU_PARTS, GpuNeed, Slot

_SECONDS_BETWEEN_LOOKS = 1.0


@contextmanager
def on_free_gpus(slots: list[Slot]) -> Iterator[list[Slot]]:
    """Moves the slots to GPUs that no other command holds, and holds those. It may wait."""
    if not (need := slots[0].gpus):
        yield slots
        return
    with machine_locks() as locks:
        taken = _await_gpus(locks, need, len(slots))
        shares = [taken[at : at + need.each] for at in range(0, len(taken), need.each)]
        if len(shares) < len(slots):
            say(f"Your other commands hold some GPUs, so this one has --workers={len(shares)}.")
        yield [
            replace(slot, environment=slot.environment | {need.variable: ",".join(own)})
            for slot, own in zip(slots, shares, strict=False)
        ]


def _await_gpus(locks: Locks, need: GpuNeed, workers: int) -> list[str]:
    """Returns the names of the GPUs that it took. While it waits, it holds none."""
    fewest, has_said = need.each * (workers if need.for_every_worker else 1), False
    while True:
        with locks.holding("choice of GPUs"):
            free = _free_parts(locks, need)
            if len(free) >= fewest:
                names = list(free)[: need.each * min(workers, len(free) // need.each)]
                for name in names:
                    for part in free[name]:
                        locks.take(part)
                return names
        if not has_said:
            say(f"Waiting for {fewest} GPU(s), since your other commands hold them. Ctrl-C stops.")
            has_said = True
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _free_parts(locks: Locks, need: GpuNeed) -> dict[str, list[tuple[str, int]]]:
    """The locks to take on each GPU that has room, the emptiest GPU first."""
    free = {}
    for name, identity in need.identities.items():
        free[name] = [(identity, n) for n in range(GPU_PARTS) if locks.take((identity, n))]
        for part in free[name]:
            locks.release(part)
    roomy = sorted(free, key=lambda name: -len(free[name]))
    return {name: free[name][: need.parts] for name in roomy if len(free[name]) >= need.parts}
