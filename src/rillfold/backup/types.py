"""What a backup or a restore reports, and what it is given."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Protocol

from msgspec import Struct

type Progress = Callable[[float, int], object]
"""Takes the share of the work that is done, and how many items have been copied."""


class Retry(Protocol):
    """Repeats one step while the store is unavailable, so that a blip does not cost the rest."""

    def __call__[Result](
        self, attempt: Callable[[], Awaitable[Result]], /
    ) -> Awaitable[Result]: ...


class Backup(Struct, frozen=True):
    """What a backup file holds. An item that a scan met twice is counted twice."""

    path: str
    began: datetime
    """The file has every write that was acknowledged before this."""
    size_bytes: int
    streams: list[str]
    set_entries: int
    cells: int
    guarded_rows: int
    log_records: int
    warnings: list[str]
