"""Several processes behind one listening socket."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from socket import socket
from typing import NamedTuple

from rillfold.concurrency import logger
from rillfold.errors import Invalid, RillfoldError

WORKERS_MAX = 256
STARTING_S = 5.0
"""A worker that ends sooner than this would only do so again, so the server stops."""


class Worker(NamedTuple):
    number: int
    parent: int | None
    """A file descriptor that becomes readable if the supervising process dies."""

    @property
    def first(self) -> bool:
        """The first worker runs what a server needs only once."""
        return self.number == 0

    def stop_server(self) -> None:
        """Stops every worker, as SIGTERM to the server would."""
        parent = multiprocessing.parent_process() if self.parent is not None else None
        supervisor = parent.pid if parent and parent.is_alive() else None
        os.kill(supervisor or os.getpid(), signal.SIGTERM)


def check_count(count: int) -> None:
    if not 1 <= count <= WORKERS_MAX:
        raise Invalid(f"The number of workers must be from 1 to {WORKERS_MAX}, not {count}.")


def run_workers(count: int, work: Callable[[Worker], object], listeners: Sequence[socket]) -> None:
    """Runs `work` here, or in that many children, replacing any that dies."""
    check_count(count)
    if count == 1:
        work(Worker(0, None))
        return
    with tempfile.TemporaryDirectory(prefix="rillfold-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        _Supervisor(work).run(count, listeners)


class _Supervisor:
    def __init__(self, work: Callable[[Worker], object]) -> None:
        self._work = work
        self._lifeline, self._held_end = os.pipe()
        self._children: dict[int, tuple[BaseProcess, float]] = {}

    def run(self, count: int, listeners: Sequence[socket]) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            for index in range(count):
                self._start(index)
            while True:
                wait([child.sentinel for child, _ in self._children.values()])
                self._replace_dead()
        except KeyboardInterrupt:
            pass
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            for listener in listeners:
                listener.close()  # Or new clients would queue up for workers that are leaving.
            os.close(self._held_end)
            for child, _ in self._children.values():
                child.join()

    def _replace_dead(self) -> None:
        for index, (child, started) in list(self._children.items()):
            if not child.is_alive():
                if child.exitcode == 1 and time.monotonic() - started < STARTING_S:
                    raise RillfoldError("A worker could not start.")
                logger.warning("Worker %d ended with %s. Starting another.", index, child.exitcode)
                self._start(index)

    def _start(self, index: int) -> None:
        child = multiprocessing.get_context("fork").Process(target=self._in_child, args=[index])
        child.start()
        self._children[index] = child, time.monotonic()

    def _in_child(self, index: int) -> None:
        os.close(self._held_end)
        try:
            self._work(Worker(index, self._lifeline))
        except RillfoldError as error:
            sys.exit(f"Error: {error}")
