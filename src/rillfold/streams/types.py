"""What the stream operations return."""

from datetime import datetime

from msgspec import Struct

from rillfold.streams.definition import Definition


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
