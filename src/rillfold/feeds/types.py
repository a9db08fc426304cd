"""What reading a feed returns."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct


class Tally(Struct, frozen=True):
    """How many users have one kind of reaction to an item, and whether the viewer does."""

    count: int
    mine: bool


class Item(Struct, frozen=True, omit_defaults=True):
    """An entry of a feed. `feed` is the one that holds it, which may be a followed one."""

    feed: str
    id: str
    time: datetime
    data: Any
    reactions: dict[str, Tally] = {}
    """By kind, for the kinds that were asked for."""
    score: float | None = None
    """On a ranked page."""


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


class Follow(Struct, frozen=True, omit_defaults=True):
    """`feed` has shown the items of `source` since `time`."""

    feed: str
    source: str
    time: datetime
    since: datetime | None = None
    """If not None, the source's items from before this time are left out."""


class FollowPage(Struct, frozen=True):
    """Follows, in the order of the other feed's name."""

    follows: list[Follow]
    next: str | None
    """The cursor for the next page, or None on the last."""


class Control(Struct, frozen=True):
    """`feed` has muted or blocked the feed `target`, or muted the items whose `field` is that."""

    kind: Literal["mute", "block"]
    feed: str
    target: str
    field: str | None
    time: datetime


class ControlPage(Struct, frozen=True):
    """Blocks and then mutes, by name."""

    controls: list[Control]
    next: str | None


class Counts(Struct, frozen=True):
    """A badge: how many of a feed's newest 100 items are unseen, and how many unread."""

    unseen: int
    unread: int
    more: bool
    """There may be unseen items below those 100."""
    more_unread: bool
    """Likewise for unread ones."""
    missing: list[str]
    """Feeds that could not be read. Their items are not counted."""


type Reason = Literal["reconnected", "gap", "follows", "rebuilt", "burst", "failure"]


class Reload(Struct, frozen=True):
    """Updates may have been missed, so read the feed again. The stream goes on."""

    reason: Reason


class Update(Struct, frozen=True):
    """What a watcher is told: a `reload` with its `reason`, `counts`, or a change to an `item`."""

    kind: Literal["add", "remove", "edit", "reload", "counts"]
    item: Item | None = None
    reason: Reason | None = None
    counts: Counts | None = None
