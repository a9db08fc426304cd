"""What the stream operations return."""

from datetime import datetime

from msgspec import Struct

from rillfold.streams.definition import Definition

SHORT_ID = 8
"""How much of a load's id names it."""


class StreamInfo(Struct, frozen=True):
    name: str
    definition: Definition
    rebuilding: bool
    """Whether a new or changed view is still being folded from the log."""


class Load(Struct, frozen=True):
    """A file that was loaded, known by its content."""

    id: str
    """A hash of all its rows."""
    head: str
    """A hash of its first row, which every longer version of the file shares."""
    path: str
    rows: int
    time: datetime
    salt: str = ""
    """Goes into every hash but `head`, for a file that was counted again on purpose."""
    done: bool = False
    skipped: int = 0
    """How many of its rows were left out as bad, by this load or an earlier one."""
    round: int = 0
    """How often the same rows had been unloaded before."""
    extends: str | None = None
    """The tag of the finished load that had brought in its first rows."""
    unloaded: bool = False

    @property
    def tag(self) -> str:
        """What its batches carry in the log."""
        return f"{self.id}-{self.round}"


class Loaded(Struct, frozen=True):
    """What loading one file did."""

    path: str
    rows: int
    accepted: int
    """Rows sent by this load. Those of a load that was cut short are sent again, but count once."""
    repeated: int
    """Rows that an earlier load had brought in."""
    skipped: int
    problems: list[str]
    """Why rows were skipped: the first thousand of them."""


class DeadLetter(Struct, frozen=True):
    """A record of a stream's `source` that could not be read."""

    partition: int
    offset: int
    time: datetime
    """The record's own timestamp."""
    reason: str
    partly_read: bool
    """Whether some of the stream's metrics or feed rules could read it, and took it."""
    text: str
    """How its value begins."""
    size: int
    """Of its whole value, in bytes."""


class DeadLetters(Struct, frozen=True):
    count: int
    """All there have been, including those that are no longer kept."""
    letters: list[DeadLetter]
    """The latest first."""


class Unloaded(Struct, frozen=True):
    """What taking a load out did."""

    load: Load
    kept_by: list[str]
    """The ids of later loads of the same file, grown. They have these rows too, so those stay."""
    done: bool
    """False while other regions, or a program with a custom aggregate, have yet to rebuild."""


class Unreached(Struct, frozen=True):
    """Where an erased value may still be."""

    place: str
    advice: str


class Erased(Struct, frozen=True):
    events: int
    """How many events with the value this call found in the log or the archive."""
    unreached: list[Unreached]
    done: bool
    """False while other regions, or a program with a custom aggregate, have yet to rebuild."""


class Part(Struct, frozen=True):
    """The space that one thing takes."""

    stream: str | None
    """None for what belongs to no stream."""
    kind: str
    name: str
    bytes: int | None
    """None if whatever holds it does not tell."""


class Usage(Struct, frozen=True):
    parts: list[Part]
    file_bytes: int | None
    """The size of a folder's SQLite files, with their indexes and free pages."""
