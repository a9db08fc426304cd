"""What a stats query asks, and what it returns."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

lazy from rillfold.stats.chart import caveats, tabulate

Grain = Literal["minute", "hour", "day", "week", "month"]
type Tag = str | None


class Query(Struct, kw_only=True, rename={"start": "from", "stop": "to"}):
    start: str | None = None
    stop: str | None = None
    last: str | None = None
    every: Grain | None = None
    by: list[str] = []
    where: dict[str, list[str]] = {}
    """For each field, the tags to keep. The empty tag is that of events without the field."""
    fill: bool = False
    order: str | None = None
    limit: int | None = None


class Row(Struct, frozen=True, omit_defaults=True):
    """A metric's value for one time bucket and one combination of tags."""

    time: datetime | None
    """The bucket's start, or None for the whole range."""
    tags: dict[str, Tag]
    value: Any
    low: int | float | None = None
    """With `high`, the bounds of a value that is an estimate."""
    high: int | float | None = None
    sketch: bytes | None = None
    """If asked for, the state behind the value, in a form that other systems read."""


class Answer(Struct, frozen=True, rename={"start": "from", "stop": "to"}):
    rows: list[Row]
    start: datetime | None = None
    """With `stop`, the range that the rows cover. None is no bound."""
    stop: datetime | None = None
    complete_from: datetime | None = None
    """If not None, events from before this time may be missing."""
    rebuilding: bool = False
    """The metric is being built. Until it is, its earlier definition answers, if it had one."""
    lag: int | None = 0
    """How many log records, at most, were acknowledged but are not in the rows yet. None if the
    log cannot be reached, so that there may be any number."""
    skipped: int = 0
    """Logged events that this metric could not read, as they were sent before it was defined."""

    def chart(self) -> str:
        """The rows as `rillfold stats` shows them: a table, with a bar for each time bucket."""
        return "\n".join([*tabulate(self.rows), *caveats(self)])
