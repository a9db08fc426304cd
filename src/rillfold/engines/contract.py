"""What an engine provides: sets, rows and guarded rows, all batch-shaped.

Features are written once against this file, and tests/engines/test_conformance.py holds every
engine to it. These rules apply throughout:

- A *space* is a short lower-case name chosen by a feature. The same key in two spaces, or under
  two primitives, is unrelated. Keys, members and columns are any bytes, empty included, up to
  `KEY_BYTES` each, and they sort as bytes.
- A write that returns is durable and visible to every later read. One that raises `Unavailable`
  may have landed in part, and is safe to repeat.
- A read is complete or raises `Unavailable`. Only `select` and `merge` answer in part, and they
  name what is missing.
- A call may carry any number of items, none included. Engines cut it up as they need to.

Bulk data travels in plain tuples, which cost a fraction of what named ones do.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rillfold.algebra.lww import Mark, Version

KEY_BYTES = 32_000
STAMP_MAX = 2**62
"""Stamps lie between -STAMP_MAX and STAMP_MAX, both included."""

type Entry = tuple[bytes, bytes, float, bool]
"""(key, member, score, deleted). A score is finite, and -0.0 is 0.0."""

type Hit = tuple[float, bytes, bytes]
"""(score, member, key) of a live member. Sets are read in the order of these tuples."""

type Bound = tuple[float, bytes] | Hit
"""A place among hits. Without a key, it excludes that score and member under every key."""

type Cell = tuple[bytes, bytes, int, bytes | None, int]
"""(key, column, stamp, value or None for a delete, expiry in epoch seconds or 0 for never)."""

type Column = tuple[bytes, int, bytes | None]
"""(column, stamp, value or None for a delete)."""


class Window(NamedTuple):
    """The first `limit` live members strictly between two bounds, counted from the highest."""

    limit: int
    below: Bound | None = None
    above: Bound | None = None
    ascending: bool = False
    """Count from the lowest instead, and return them in that order."""

    def after(self, edge: Bound) -> Window:
        """The same window, going on from an edge."""
        return self._replace(above=edge) if self.ascending else self._replace(below=edge)


class Slice(NamedTuple):
    """The first `limit` columns of a row with start <= column < stop. None is no bound."""

    key: bytes
    start: bytes = b""
    stop: bytes | None = None
    limit: int | None = None
    descending: bool = False


class Guarded(NamedTuple):
    """A guarded row. One that was never written has version 0."""

    version: int
    columns: dict[bytes, bytes]


class Partial[Item](NamedTuple):
    """What could be read, and the keys that could not. Nothing readable is `Unavailable`."""

    found: Item
    missing: Sequence[bytes] = ()


class Scanned[Item](NamedTuple):
    """One page of a scan. It may be empty: only a `cursor` of None marks the end.

    A scan yields everything that was stored when it began, deletes included, in no promised
    order, and may repeat an item. A cursor can be resumed by another process.
    """

    items: Sequence[Item]
    cursor: bytes | None


class Spaces(NamedTuple):
    """The names of the spaces in use, under each primitive."""

    sets: set[str]
    rows: set[str]
    guarded: set[str]


class Capacity(NamedTuple):
    """What an engine cannot hold, for refusing it before a write. None is no limit."""

    value_bytes: int | None = None
    guarded_row_bytes: int | None = None
    """Of a row's columns, as a MessagePack map."""
    set_members: Mapping[str, int] = {}
    """For each space whose sets are capped, the live members that one keeps, and the deletes."""


class Keyed(ABC):
    @abstractmethod
    async def keys(
        self, space: str, prefixes: tuple[bytes, ...], cursor: bytes | None = None
    ) -> Scanned[bytes]:
        """The next keys that start with any of `prefixes`, perhaps with repeats or empty ones.

        It may walk all the keys of the store, but only once, and reads none of their contents.
        """


class Sets(Keyed):
    """key -> member -> (score, deleted). The higher score wins, and a delete wins a tie."""

    @abstractmethod
    async def write(self, space: str, entries: Sequence[Entry]) -> None:
        """Merges entries in. The batch is not atomic."""

    @abstractmethod
    async def lookup(self, space: str, members: Sequence[tuple[bytes, bytes]]) -> list[Mark | None]:
        """The mark of each (key, member), or None where nothing was ever written."""

    @abstractmethod
    async def select(
        self, space: str, keys: Sequence[bytes], window: Window
    ) -> Partial[dict[bytes, list[Hit]]]:
        """The window of each key by itself. A key that holds nothing gets an empty list."""

    @abstractmethod
    async def merge(
        self, space: str, keys: Sequence[bytes], window: Window, *, distinct: bool = False
    ) -> Partial[list[Hit]]:
        """The window of all keys together: the fan-in. A repeated key counts once.

        With `distinct`, hits of one score and member count as one, under the greatest of their
        keys, and bounds carry no key. Fewer than `limit` hits means that there are no more.
        """

    @abstractmethod
    async def trim(self, space: str, keys: Sequence[bytes], below: float) -> None:
        """Frees the entries, deletes included, that score under `below`, which may be infinite.

        They may come back, and later writes down there may be lost, so the caller must first
        have stored a floor that keeps its readers above them.
        """

    @abstractmethod
    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Entry]:
        """The next entries of the keys that start with `prefix`. May walk the whole space."""


class Rows(Keyed):
    """key -> ordered columns -> (stamp, value or deleted), merged by `algebra.lww.cell_rank`.

    An expired cell reads as never written. An older write may then take its place, so give
    every write to a cell the same expiry.
    """

    @abstractmethod
    async def write(self, space: str, cells: Sequence[Cell]) -> None:
        """Merges cells in. Those of one row land together or not at all, up to 8 MiB of them."""

    @abstractmethod
    async def get(self, space: str, cells: Sequence[tuple[bytes, bytes]]) -> list[Version | None]:
        """The version of each (key, column), or None where nothing was ever written."""

    @abstractmethod
    async def read(
        self, space: str, slices: Sequence[Slice], *, deleted: bool = False
    ) -> list[list[Column]]:
        """The live columns of each slice, in order. With `deleted`, deletes count as columns."""

    @abstractmethod
    async def drop(self, space: str, keys: Sequence[bytes]) -> None:
        """Frees whole rows that nobody will read again.

        They may come back, and later writes to them may be lost.
        """

    @abstractmethod
    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Cell]:
        """The next cells of the keys that start with `prefix`. May walk the whole space."""


class GuardedRows(ABC):
    """Rows that change only by compare-and-set, linearizably."""

    @abstractmethod
    async def get(self, space: str, keys: Sequence[bytes]) -> list[Guarded]:
        """The latest committed state of each row."""

    @abstractmethod
    async def swap(
        self,
        space: str,
        key: bytes,
        expected: int,
        version: int,
        changes: Mapping[bytes, bytes | None],
    ) -> bool:
        """If the row is at `expected`, applies the changes and moves it up to `version`.

        A change to None removes the column. `Unavailable` means that the outcome is unknown.
        """

    @abstractmethod
    async def scan(self, space: str, cursor: bytes | None = None) -> Scanned[tuple[bytes, Guarded]]:
        """The next rows, each with its key."""


class InstanceStatus(NamedTuple):
    """A Redis of a farm, or a node of Cassandra."""

    address: str
    replica: int | None
    """In a farm, the full copy that it is a shard of, counting from 0."""
    problem: str | None
    """Why it is being skipped, if it is."""
    voting: bool
    needs_walk: bool


class Engine(ABC):
    """An open store. It belongs to the event loop that opened it."""

    kind: str = "sqlite"
    """Its name, for operators. No feature depends on it."""
    sets: Sets
    rows: Rows
    reads_in_any_thread: bool = False
    """Whether a small read needs no event loop. A larger one then calls `require_loop`."""
    region: str = ""
    """Where quorums stay within one region, its name. Other regions' writes arrive later."""
    capacity: Capacity = Capacity()

    def status(self) -> list[InstanceStatus]:
        """Each of its servers, as this client last saw it."""
        return []

    @abstractmethod
    async def spaces(self) -> Spaces:
        """Every space that held anything when the call began. May walk the whole store."""

    @property
    @abstractmethod
    def guarded(self) -> GuardedRows:
        """Raises `Unsupported`, with the reason, on an engine that cannot compare and set."""

    async def compact(self, *, thorough: bool = False) -> None:
        """Gives back the space of what was removed, unless the engine sees to that itself.

        `thorough` also leaves no trace of it in any file, and may hold up writes.
        """
        return

    async def file_bytes(self) -> int | None:
        """The size of the engine's files, if they are this process's to manage."""
        return None

    @abstractmethod
    async def close(self) -> None:
        """Finishes the writes in flight and lets go of every connection and task."""


def prefix_end(prefix: bytes) -> bytes | None:
    """The least bytes above everything that starts with `prefix`, if there are any."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None


def prefixed(key: bytes, prefix: bytes, limit: int | None = None) -> Slice:
    """The columns of a row that start with `prefix`."""
    return Slice(key, prefix, prefix_end(prefix), limit)
