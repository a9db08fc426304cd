"""What every format is read into: runs of rows as JSON Lines, cut where the caller asks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rillfold import limits

CHUNK_BYTES = 4 * limits.MIB
"""The most identity bytes in one `take`, unless a single row has more."""

NO_EVENT = b"{}"
NOT_UTF8 = "is not UTF-8 text; save the file as UTF-8"
TOO_LARGE = f"is larger than the limit of {limits.EVENT_BYTES:,} bytes for one event"


class Expected(NamedTuple):
    """What the stream's definition reads."""

    fields: frozenset[str]
    """Every name that it may look up: columns, dotted paths and whole arithmetic expressions."""
    numeric: frozenset[str]
    """Those of them that it reads as numbers."""
    time: str | None
    time_format: str | None


class Rows(NamedTuple):
    """A run of a source's rows."""

    events: bytes
    """`count` lines, each one row as JSON and each ending in a newline."""
    count: int  # type: ignore[assignment]
    identity: bytes
    """The rows' content, a line each. It does not depend on where runs are cut, on `Expected`,
    on gzip, on a byte-order mark or on line endings, so its hash recognises a file."""
    places: Sequence[int]
    """Where each row starts in the source, from 1, in the reader's `unit`."""
    problems: Mapping[int, str]
    """Why the row at an index could not be read, to follow "line 7 ". Its event is `{}`."""


class Reader:
    """The rows of one file or body, in order. A fault of the whole source raises `Invalid`."""

    def __init__(
        self,
        unit: str,
        blocks: Iterator[Rows],
        progress: Callable[[], tuple[int, int]],
        resources: ExitStack,
    ) -> None:
        self.unit = unit
        """What `places` count: "line" or "row"."""
        self._blocks = blocks
        self._progress = progress
        self._resources = resources
        self._rest: Rows | None = None

    def take(self, count: int) -> Rows:
        """The next `count` rows: fewer where they would pass `CHUNK_BYTES`, none at the end."""
        parts: list[Rows] = []
        room = CHUNK_BYTES
        while count > 0 and (block := self._rest or next(self._blocks, None)):
            fitting = block.count
            if len(block.identity) > room:
                fitting = block.identity.count(b"\n", 0, max(room, 0)) or int(not parts)
            taken = min(count, fitting)
            if taken < block.count:
                head, self._rest = split_rows(block, taken)
                parts.append(head)
                break
            self._rest = None
            if taken:
                parts.append(block)
            count -= taken
            room -= len(block.identity)
        return _join(parts)

    def progress(self) -> tuple[int, int]:
        """Bytes of the file on disk that have been read so far, and in all."""
        return self._progress()

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def line_ends(lines: bytes) -> NDArray[np.intp]:
    """The offset of each newline."""
    return np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))


def screened(
    events: bytes, identity: bytes, places: Sequence[int], problems: Mapping[int, str]
) -> Rows:
    """These lines as rows, with `{}` for each that has a problem, is too large or is not UTF-8."""
    if problems or len(events) > limits.EVENT_BYTES or not is_utf8(events):
        lines = events.split(b"\n")
        found = {index: why for index, line in enumerate(lines) if (why := _fault(line))}
        if problems := dict(sorted({**found, **problems}.items())):
            for index in problems:
                lines[index] = NO_EVENT
            events = b"\n".join(lines)
    return Rows(events, len(places), identity, places, problems)


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _fault(line: bytes) -> str | None:
    if len(line) > limits.EVENT_BYTES:
        return TOO_LARGE
    return None if is_utf8(line) else NOT_UTF8


def split_rows(rows: Rows, count: int) -> tuple[Rows, Rows]:
    def cut(lines: bytes) -> tuple[bytes, bytes]:
        offset = int(line_ends(lines)[count - 1]) + 1 if count else 0
        return lines[:offset], lines[offset:]

    events = cut(rows.events)
    identity = events if rows.identity is rows.events else cut(rows.identity)
    before = {index: why for index, why in rows.problems.items() if index < count}
    after = {index - count: why for index, why in rows.problems.items() if index >= count}
    return (
        Rows(events[0], count, identity[0], rows.places[:count], before),
        Rows(events[1], rows.count - count, identity[1], rows.places[count:], after),
    )


def _join(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    events = identity = b"".join([part.events for part in parts])
    if any(part.identity is not part.events for part in parts):
        identity = b"".join([part.identity for part in parts])
    count = 0
    problems: dict[int, str] = {}
    for part in parts:
        problems.update((count + index, why) for index, why in part.problems.items())
        count += part.count
    runs = [part.places for part in parts if part.count]
    places: Sequence[int] = range(runs[0][0], runs[-1][-1] + 1) if runs else range(0)
    if len(places) != count:
        places = list(chain.from_iterable(runs))
    return Rows(events, count, identity, places, problems)
