"""Activity feeds, live stats and the records behind them, on values that merge.

with rillfold.open("./data") as db:
    db.feeds.add("user:bo", "post:17", data={"title": "Hello"})
"""

from rillfold.errors import (
    Conflict,
    CutOff,
    Forbidden,
    Invalid,
    NotFound,
    Overloaded,
    RillfoldError,
    Stale,
    SwitchedOff,
    TooLarge,
    Unauthorized,
    Unavailable,
    Unreadable,
    Unsupported,
)
lazy from rillfold.api.blocking import Database, Transaction, open
lazy from rillfold.api.database import AsyncDatabase, open_async
lazy from rillfold.api.transactions import AsyncTransaction
lazy from rillfold.backup.types import Backup
lazy from rillfold.cold.types import Blob
lazy from rillfold.feeds.types import (
    Control,
    ControlPage,
    Counts,
    Follow,
    FollowPage,
    Item,
    Page,
    Tally,
    Update,
)
lazy from rillfold.flags.types import Feature, Flag
lazy from rillfold.records.types import Collection, Created, Read, Record, RecordPage, Write
lazy from rillfold.search.types import Found
lazy from rillfold.series.types import Point, Points, SeriesInfo
lazy from rillfold.social.types import (
    Group,
    GroupPage,
    Notification,
    NotificationPage,
    RankedPage,
    Reaction,
    ReactionPage,
)
lazy from rillfold.stats.types import Answer, Row
lazy from rillfold.streams.types import Loaded, StreamInfo

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "AsyncDatabase",
    "AsyncTransaction",
    "Backup",
    "Blob",
    "Collection",
    "Conflict",
    "Control",
    "ControlPage",
    "Counts",
    "Created",
    "CutOff",
    "Database",
    "Feature",
    "Flag",
    "Follow",
    "FollowPage",
    "Forbidden",
    "Found",
    "Group",
    "GroupPage",
    "Invalid",
    "Item",
    "Loaded",
    "NotFound",
    "Notification",
    "NotificationPage",
    "Overloaded",
    "Page",
    "Point",
    "Points",
    "RankedPage",
    "Reaction",
    "ReactionPage",
    "Read",
    "Record",
    "RecordPage",
    "RillfoldError",
    "Row",
    "SeriesInfo",
    "Stale",
    "StreamInfo",
    "SwitchedOff",
    "Tally",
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
