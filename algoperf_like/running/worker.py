"""A worker process: pins itself, then does the jobs that it is sent, until its parent is gone."""

import multiprocessing
import os
import signal
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from algoperf_like.errors import InputError
from algoperf_like.records.files import StorageError
from algoperf_like.running.machine import Slot
from algoperf_like.source import describe_failure
from algoperf_like.training.task import Interrupted

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


@dataclass(frozen=True)
class Crash:
    """The reply to a job that raised, or that took its process with it."""

    cause: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException, path: os.PathLike[str] | None = None) -> "Crash":
        return cls(describe_failure(error, path), "".join(traceback.format_exception(error)))


def occupy(slot: Slot) -> None:
    """Confines this process to a slot. JAX must not have started."""
    os.environ.update(slot.environment)
    if slot.cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, slot.cores)


def serve(connection: Connection, slot: Slot) -> None:
    occupy(slot)
    os.dup2(2, 1)  # what a submission prints must not mix with the results
    # The parent turns Ctrl-C into SIGTERM, which ends a worker at once unless it is training.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_die_with_parent, daemon=True).start()

    from algoperf_like.running.jobs import Jobs  # JAX sizes its threads when it starts

    jobs = Jobs(slot)
    with suppress(EOFError, ConnectionError):
        while True:
            name, arguments = connection.recv()
            try:
                reply = getattr(jobs, name)(*arguments)
            except InputError as error:
                reply = InputError(str(error))
            except (StorageError, Interrupted) as error:
                reply = error
            except Exception as error:
                reply = Crash.of(error)
            connection.send(reply)
    os._exit(0)  # a submission's threads must not keep the process


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
