"""What cold storage reports."""

from datetime import datetime

from msgspec import Struct


class Blob(Struct, frozen=True):
    name: str
    size_bytes: int
    time: datetime
    """When its put began."""
    version: str
    """New with every put."""
    shards: int
    """How many of its 18 are in reach. Any 9 that are sound give it back."""


class Stored(Blob, frozen=True):
    """The blob is durable."""

    unreached: list[str]
    """Places that may hold shards of an earlier version, until a scrub reaches them."""


class Deleted(Struct, frozen=True):
    """The blob is gone for good."""

    unreached: list[str]
    """Places that may hold its shards, until a scrub reaches them."""


class BlobPage(Struct, frozen=True):
    blobs: list[Blob]
    next: str | None


class Scrubbed(Struct):
    """What a scrub found and did."""

    blobs: int = 0
    read_bytes: int = 0
    repaired: int = 0
    """Shards that were written anew."""
    removed: int = 0
    """Shards of replaced, deleted or unfinished blobs."""
    degraded: int = 0
    """Blobs that can be read, and still lack shards."""
    lost: int = 0
    """Blobs with too few sound shards in reach."""
    lost_names: list[str] = []
    """The first of those."""
    unreached: list[str] = []
    next: str | None = None
    """Where to go on from, unless this was the end."""


class PlaceStatus(Struct, frozen=True):
    location: str
    site: int
    problem: str | None


class ColdStatus(Struct, frozen=True):
    places: list[PlaceStatus]
    scrubbed: datetime | None
    """When a scrub last finished reading every shard."""
    degraded: int
    """As of the last scrub, as is `lost`."""
    lost: int
