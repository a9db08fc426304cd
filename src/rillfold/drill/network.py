"""Splitting the network in two, on one machine and without root.

Every port is behind a proxy, and Linux's /proc tells which process dialled each connection. So
the servers need no help to be parted, even those that find each other's addresses by themselves.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rillfold.drill.processes import Process
from rillfold.drill.proxy import FaultProxy
from rillfold.errors import Unsupported

CONNECTIONS = Path("/proc/net/tcp")


class Side(NamedTuple):
    processes: Sequence[Process]
    proxies: Sequence[FaultProxy]
    """Those in front of these processes."""


def can_part() -> bool:
    return CONNECTIONS.exists()


def require_parting() -> None:
    if not can_part():
        raise Unsupported("Cutting a zone off needs Linux, whose /proc tells who dialled whom.")


@contextmanager
def parted(*sides: Side) -> Iterator[None]:
    """Holds everything that crosses between the sides, until the end. Within each, all flows."""
    require_parting()
    callers = _Callers(sides)
    try:
        for number, side in enumerate(sides):
            for proxy in side.proxies:
                proxy.cut(partial(callers.is_on, number, proxy.port))
        yield
    finally:
        for side in sides:
            for proxy in side.proxies:
                proxy.heal()


class _Callers:
    """The side that each connection was dialled from. One that is already closed has none."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._pids = [[each.pid for each in side.processes if each.running] for side in sides]
        self._known: dict[tuple[int, int], int | None] = {}
        self._lock = threading.Lock()

    def is_on(self, side: int, to_port: int, from_port: int) -> bool:
        connection = from_port, to_port
        if connection not in self._known:
            with self._lock:
                for _ in range(2):  # A listing can skip a line while others come and go.
                    if connection not in self._known:
                        self._known |= self._look()
                self._known.setdefault(connection, None)
        return self._known[connection] == side

    def _look(self) -> dict[tuple[int, int], int | None]:
        owners = {
            name: side
            for side, pids in enumerate(self._pids)
            for pid in pids
            for name in _open_files(pid)
        }
        found: dict[tuple[int, int], int | None] = {}
        for line in CONNECTIONS.read_text().splitlines()[1:]:
            _, near, far, *_, inode = line.split()[:10]
            if (side := owners.get(f"socket:[{inode}]")) is not None:
                found[int(near[-4:], 16), int(far[-4:], 16)] = side
        return found


def _open_files(pid: int) -> Iterator[str]:
    with suppress(OSError):  # The process may end meanwhile, and any of its files be closed.
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                yield str(descriptor.readlink())
