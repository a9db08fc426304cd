"""What reading a feed returns."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from msgspec import Struct


class Item(Struct, frozen=True):
    """An entry of a feed. `feed` is the one that holds it, which may be a followed one."""

    feed: str
    id: str
    time: datetime
    data: Any = None


class Page(Struct, frozen=True, omit_defaults=True):
    """Items, newest first."""

    items: list[Item]
    next: str | None
    """The cursor for older items, or None when there are none."""
    newer: str
    """The cursor for the items just above this page, which may not exist yet."""
    missing: list[str]
    """Feeds that could not be read. Their items are not on this page."""
    records: dict[str, dict[str, dict[str, Any]]] = {}
    """The fields of the records that were attached, by collection and id."""


class Follow(Struct, frozen=True):
    """`feed` has shown the items of `source` since `time`."""

    feed: str
    source: str
    time: datetime


class FollowPage(Struct, frozen=True):
    """Follows, in the order of the other feed's name."""

    follows: list[Follow]
    next: str | None
    """The cursor for the next page, or None on the last."""


Reason: TypeAlias = Literal["reconnected", "gap", "follows", "rebuilt", "burst", "failure"]


class Reload(Struct, frozen=True):
    """Updates may have been missed, so read the feed again. The stream goes on."""

    reason: Reason


class Update(Struct, frozen=True):
    """What a watcher is told. A `reload` has a `reason`, and the others have an `item`."""

    kind: Literal["add", "remove", "edit", "reload"]
    item: Item | None = None
    reason: Reason | None = None
