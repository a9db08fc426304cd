"""What the series operations return."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

type Order = Literal["newest", "oldest"]

DEFAULT_SPAN = "1d"


class SeriesInfo(Struct, frozen=True):
    name: str
    span: str
    """How much time one stored row covers."""
    keep: str | None
    """How long after its own time a point expires."""


class Point(Struct, frozen=True):
    time: datetime
    id: str
    data: Any


class Points(Struct, frozen=True):
    """A page. Its cursors are places between points, and can be read from in either order."""

    points: list[Point]
    next: str | None
    """Where to go on, or None if the range has no more."""
    first: str | None
    """At the first point, for turning back."""
    last: str | None
    """At the last point, for asking later what has come since."""
    complete_from: datetime | None = None
    """Set if earlier points have expired, or had left a stream's log before they were folded."""
    rebuilding: bool = False
    """Whether a stream's changed rule is still being folded, and the old one is shown."""
    lag: int | None = 0
    """Records of a stream's log that are yet to be folded, or None if the log is out of reach."""
