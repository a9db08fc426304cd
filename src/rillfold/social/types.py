"""What groups, notifications, reactions and rankings take and return."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from rillfold import limits
from rillfold.feeds.types import Counts, Item

type Records = dict[str, dict[str, dict[str, Any]]]
"""The fields of the records that were attached, by collection and id."""

type Weight = Annotated[float, Meta(ge=-limits.NUMBER_MAGNITUDE, le=limits.NUMBER_MAGNITUDE)]


class Group(Struct, frozen=True):
    """The items of one window of time that agree on some fields."""

    id: str
    """Stays the same as the group grows."""
    key: dict[str, Any]
    """The values of those fields."""
    time: datetime
    """Of its newest item."""
    count: int
    actor_count: int
    """Distinct actors."""
    actors: list[str]
    """The latest few."""
    items: list[Item]
    """The newest few."""
    partial: bool
    """The window was too large to group at once, so other groups may have the same `id`."""


class GroupPage(Struct, frozen=True, omit_defaults=True):
    """Groups, in the order of their newest items."""

    groups: list[Group]
    next: str | None
    missing: list[str]
    records: Records = {}


class Notification(Group, frozen=True):
    """A group, and whether its items have been seen and read."""

    seen: bool
    read: bool
    mark: str
    """Marks these items read, and none that come later."""


class NotificationPage(Struct, frozen=True, omit_defaults=True):
    """Notifications, in the order of their newest items."""

    groups: list[Notification]
    counts: Counts
    next: str | None
    missing: list[str]
    records: Records = {}


class Reaction(Struct, frozen=True):
    """`user` has had this kind of reaction to the item with the id `item` since `time`."""

    item: str
    user: str
    kind: str
    time: datetime


class ReactionPage(Struct, frozen=True):
    """Reactions, newest first."""

    reactions: list[Reaction]
    next: str | None


class StatWeight(Struct, frozen=True, forbid_unknown_fields=True):
    """A metric's value for the tag `by` that equals an item's `field`, or else its id."""

    stream: str
    metric: str
    by: str
    field: str | None = None
    weight: Weight = 1.0
    last: str | None = None
    """Such as 24h. The default is all time."""


class Ranking(Struct, frozen=True, forbid_unknown_fields=True):
    """An item's score is `base` plus its weighted terms, halved for each `half_life` of its age."""

    half_life: str | None = "1d"
    base: Weight = 1.0
    reactions: dict[str, Weight] = {}
    fields: dict[str, Weight] = {}
    stats: list[StatWeight] = []
    candidates: Annotated[int, Meta(ge=1, le=limits.RANKED_ITEMS)] = 200
    """The newest this many are ranked first, then the next, and so on."""


class RankedPage(Struct, frozen=True, omit_defaults=True):
    """Items with their scores, the highest first."""

    items: list[Item]
    next: str | None
    missing: list[str]
    records: Records = {}
