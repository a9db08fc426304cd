"""Activity feeds, live stats and the records behind them, on values that merge.

with rillfold.open("./data") as db:
    db.feeds.add("user:bo", "post:17", data={"title": "Hello"})
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rillfold.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    RillfoldError,
    Stale,
    TooLarge,
    Unauthorized,
    Unavailable,
    Unreadable,
    Unsupported,
)

if TYPE_CHECKING:
    from rillfold.api.blocking import Database, Transaction, open
    from rillfold.api.database import AsyncDatabase, open_async
    from rillfold.api.transactions import AsyncTransaction
    from rillfold.backup.types import Backup
    from rillfold.feeds.types import Follow, FollowPage, Item, Page, Update
    from rillfold.records.types import Collection, Created, Read, Record, RecordPage, Write
    from rillfold.search.types import Found
    from rillfold.series.types import Point, Points, SeriesInfo
    from rillfold.stats.types import Answer, Row
    from rillfold.streams.types import Loaded, StreamInfo

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "AsyncDatabase",
    "AsyncTransaction",
    "Backup",
    "Collection",
    "Conflict",
    "Created",
    "Database",
    "Follow",
    "FollowPage",
    "Forbidden",
    "Found",
    "Invalid",
    "Item",
    "Loaded",
    "NotFound",
    "Page",
    "Point",
    "Points",
    "Read",
    "Record",
    "RecordPage",
    "RillfoldError",
    "Row",
    "SeriesInfo",
    "Stale",
    "StreamInfo",
    "TooLarge",
    "Transaction",
    "Unauthorized",
    "Unavailable",
    "Unreadable",
    "Unsupported",
    "Update",
    "Write",
    "open",
    "open_async",
]

_HOMES = [
    "api.database",
    "api.blocking",
    "backup.types",
    "feeds.types",
    "records.types",
    "search.types",
    "series.types",
    "stats.types",
    "streams.types",
]


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that `import rillfold` costs next to nothing."""
    for home in _HOMES if name in __all__ else ():
        if name in (names := vars(import_module(f"{__name__}.{home}"))):
            return globals().setdefault(name, names[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
