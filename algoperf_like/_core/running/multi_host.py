"""A worker and its twins on the other hosts of a trial, which do every job that it does."""

import math
from collections.abc import Callable
from typing import Any

import jax

from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import StorageError
from algoperf_like._core.running.jobs import Jobs
from algoperf_like._core.running.machine import Slot
from algoperf_like._core.running.replies import FOLLOW, RENEW, SHUT_DOWN, Crash
from algoperf_like._core.training.hosts import Hosts, HostsOutOfStep, join_hosts
from algoperf_like._core.training.task import Interrupted

# After a failure, how long the other hosts get to meet the same one.
_PATIENCE_S = 60


class MultiHostWorker:
    def __init__(self, slot: Slot) -> None:
        self._hosts = Hosts()
        self._failure: Exception | None = None  # once set, it answers every job
        try:
            if distributed := slot.distributed:
                self._hosts = join_hosts(*distributed)
            self._jobs = Jobs(slot, self._hosts)
        except (InputError, StorageError) as error:
            self._failure = error

    def do(self, job: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """The job's result, or the exception or Crash that stands for it."""
        if self._failure:
            return self._failure
        try:
            if job == FOLLOW:
                return self._follow()
            self._hosts.exchange("job", (job, arguments))
            if job in (SHUT_DOWN, RENEW):
                return _leave(job)
            return self._do_together(job, arguments)
        except HostsOutOfStep as error:
            self._failure = InputError(f"{error}. Fix that, and start every host again")
            return self._failure

    def _follow(self) -> Any:
        while True:
            job, arguments = self._hosts.exchange("job", None)[0]
            if job in (SHUT_DOWN, RENEW):
                return _leave(job)
            if isinstance(reply := self._do_together(job, arguments), Interrupted):
                return reply

    def _do_together(self, job: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        reply = self._attempt(job, arguments)
        failure = reply.cause if isinstance(reply, Crash) else None
        failure = str(reply) if isinstance(reply, InputError | StorageError) else failure
        try:
            ending = failure, isinstance(reply, Interrupted)
            endings = self._hosts.exchange("done", ending, _PATIENCE_S if failure else math.inf)
        except HostsOutOfStep as error:
            raise HostsOutOfStep(failure or str(error)) from None
        if all(interrupted for _, interrupted in endings):
            # Together, or the first would take the coordinator away from one that still reads.
            jax.distributed.shutdown()
            self._hosts = Hosts()
        for host, (theirs, _) in enumerate(endings):
            if theirs and not failure:
                return InputError(f"on host {host}: {theirs}")
        return reply

    def _attempt(self, job: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            return job(self._jobs, *arguments)
        except InputError as error:
            return InputError(str(error))
        except (StorageError, Interrupted) as error:
            return error
        except HostsOutOfStep:
            raise
        except Exception as error:
            return Crash.of(error)


def _leave(order: Callable[..., Any]) -> Any:
    """The reply tells each host's parent whether to start another worker."""
    jax.distributed.shutdown()
    return RENEW if order == RENEW else None
