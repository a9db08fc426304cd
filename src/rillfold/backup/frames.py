"""What a backup file is made of: a `Head`, data in the order to restore it, and an `End`."""

from collections.abc import Sequence

from msgspec import Struct

from rillfold.engines.contract import Cell, Entry, Guarded
from rillfold.logs.contract import Record
from rillfold.streams.progress import Progress


class _Frame(Struct, tag=True):
    pass


class Head(_Frame):
    id: bytes
    began_us: int
    region: str


class Entries(_Frame):
    space: str
    items: Sequence[Entry]


class Cells(_Frame):
    space: str
    items: Sequence[Cell]


class GuardedRows(_Frame):
    space: str
    items: Sequence[tuple[bytes, Guarded]]


class Records(_Frame):
    stream_id: bytes
    source: bytes
    items: Sequence[Record]


class Source(Struct):
    """The file has every record of this source with start <= offset < end."""

    id: bytes
    start: int
    end: int


class StreamState(_Frame):
    stream: bytes
    """As the catalog stores it."""
    sources: list[Source]
    """From the oldest."""
    progress: dict[bytes, Progress]
    """By view. The file has all that comes before these positions, and some of what follows."""


class End(_Frame):
    holdings: dict[bytes, bytes]
    """The sweeper's note for each id that the file may have data under."""
    warnings: list[str]


Data = Entries | Cells | GuardedRows | Records
type Frame = Head | Data | StreamState | End
