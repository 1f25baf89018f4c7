"""The processes that share a trial, and how they agree. One alone agrees with itself at no cost."""

import math
import pickle
import threading
import time
from typing import Any

import jax

from algoperf_like._core.errors import InputError

_POLL_MS = 5_000
_HEARTBEAT_TIMEOUT_S = 30


class HostsOutOfStep(Exception):
    """One host failed where the others did not, so they cannot go on together."""


class Hosts:
    """One process's place among them. Every host must make the same exchanges, in order."""

    def __init__(self, count: int = 1, index: int = 0) -> None:
        self.count = count
        self.index = index
        self._exchanges = 0

    @property
    def leads(self) -> bool:
        """The first host decides by its clock, and writes."""
        return self.index == 0

    def exchange(self, topic: str, value: Any, patience_s: float = math.inf) -> list[Any]:
        """Every host's value, in their order. All must come with the same topic.

        It goes through JAX's coordinator and not through the devices, where a host that has failed
        would meet the others' gradients.
        """
        if self.count == 1:
            return [value]
        self._exchanges += 1
        store, deadline = _store(), time.monotonic() + patience_s
        store.key_value_set_bytes(self._key(self.index), pickle.dumps((topic, value)))
        replies = [pickle.loads(self._await(host, deadline)) for host in range(self.count)]
        store.key_value_delete(self._key(self.index, back=1))  # all have come this far
        if any(theirs != topic for theirs, _ in replies):
            raise HostsOutOfStep(f"the hosts are at different points: {[t for t, _ in replies]}")
        return [value for _, value in replies]

    def _key(self, host: int, back: int = 0) -> str:
        return f"algoperf_like/{self._exchanges - back}/{host}"

    def _await(self, host: int, deadline: float) -> bytes:
        while time.monotonic() < deadline:
            try:
                return _store().blocking_key_value_get_bytes(self._key(host), _POLL_MS)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise HostsOutOfStep("the first host is gone") from error
        raise HostsOutOfStep(f"host {host} does not answer")


def join_hosts(address: str, count: int, index: int, timeout_s: float) -> Hosts:
    """Must come before JAX's first look at its devices."""
    failures: list[Exception] = []

    def connect() -> None:
        try:
            jax.distributed.initialize(
                address,
                count,
                index,
                coordinator_bind_address=address if _is_loopback(address) else None,
                cluster_detection_method="deactivate",
                # JAX meets its own limit by aborting the process, so ours comes first.
                initialization_timeout=int(timeout_s) + 60,
                heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_S,
            )
        except Exception as error:
            failures.append(error)

    jax.config.update("jax_enable_preemption_service", False)  # it would take over SIGTERM
    connecting = threading.Thread(target=connect, daemon=True)
    connecting.start()
    connecting.join(timeout_s)
    if connecting.is_alive():
        raise InputError(
            f"--coordinator_address: not all {count} hosts joined at {address} within "
            f"{timeout_s:g} s. Start the same command on each, with --process_id from 0 to "
            f"{count - 1}, or raise --join_timeout_s"
        )
    if failures:
        raise InputError(f"--coordinator_address: {address}: {failures[0]}")
    return Hosts(count, index)


def _is_loopback(address: str) -> bool:
    return address.startswith(("127.", "localhost:", "[::1]:"))


def _store() -> Any:
    from jax._src.distributed import global_state  # JAX has no public name for it

    return global_state.client
