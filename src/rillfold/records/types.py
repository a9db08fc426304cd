"""What callers of records and transactions see, and what they send."""

from typing import Any, Literal, NamedTuple

from msgspec import Raw, Struct

type Fields = dict[str, Any]


class Record(Struct, frozen=True):
    id: str
    fields: Fields


class RecordPage(Struct, frozen=True):
    """Records, in the order of their ids."""

    records: list[Record]
    next: str | None
    """The cursor for the next page, or None on the last."""


class Created(Struct, frozen=True):
    """What became of a batch. Each record is created or refused by itself."""

    ids: list[str]
    """Of every entry, in order."""
    refused: dict[str, str]
    """The reason for each id that was not created."""


class Collection(Struct, frozen=True):
    name: str
    unique: tuple[str, ...] = ()
    search: tuple[str, ...] = ()
    group: str | None = None
    layout: int = 0
    """0 while records merge field by field. Otherwise it names their place in guarded rows."""
    changing: bool = False
    """A new definition is being checked against the records. Writes wait until it has been."""


class Versioned(NamedTuple):
    """A record, or its absence. The version compares as bytes, and only rises."""

    id: str
    version: bytes
    fields: Fields | None


class Write(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A patch sets `fields` and takes out those in `remove`."""

    action: Literal["create", "patch", "delete"]
    collection: str
    id: str
    fields: Fields = {}
    remove: list[str] = []


class Read(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A record that a transaction looked for. With no id, all of the group's in that collection."""

    collection: str
    id: str | None = None


class Share(Struct, frozen=True):
    """A group's records in one collection."""

    field: str
    """The collection's `group`."""
    records: dict[str, Raw]
    """The fields of each, by id."""


class Snapshot(Struct, frozen=True):
    """A whole group at one moment."""

    version: int
    collections: dict[str, Share]


def version_of(collection: Collection, major: int, minor: int) -> bytes:
    return collection.layout.to_bytes(4) + major.to_bytes(8) + minor.to_bytes(16)
