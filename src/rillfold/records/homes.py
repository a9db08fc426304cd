"""A home is the guarded row that holds a group's records, or one record that has no group."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from rillfold import limits
from rillfold.engines.contract import Guarded
from rillfold.errors import Stale, TooLarge
from rillfold.records import rules
from rillfold.records.catalog import scope
from rillfold.records.types import Collection, Fields, Read, Share, Snapshot

SPACE = "records"
NOTES = b""

_HEAD = struct.Struct(">qq")


class Stored(NamedTuple):
    version: int
    """The home's, when this record last changed."""
    listed: int
    """The stamp of its id in the collection's list."""
    document: bytes

    @property
    def fields(self) -> Fields:
        return rules.decode_fields(self.document)

    def encode(self) -> bytes:
        return _HEAD.pack(self.version, self.listed) + self.document


class Notes(msgspec.Struct, array_like=True):
    receipts: list[bytes] = []
    """The tokens of the latest commits."""
    archived: bool = False
    """Whether earlier receipts have moved to plain rows."""
    deleted: dict[str, int] = {}
    """For each collection, the version that last deleted one of its records."""


def group_key(group: str) -> bytes:
    return b"g" + group.encode()


def group_in(key: bytes) -> str | None:
    return key[1:].decode() if key.startswith(b"g") else None


def own_key(collection: Collection, id: str) -> bytes:
    return b"r" + scope(collection) + id.encode()


def column(collection: str, id: str) -> bytes:
    return f"{collection}\0{id}".encode()


def stored(row: Guarded, collection: str, id: str) -> Stored | None:
    value = row.columns.get(column(collection, id))
    return None if value is None else _decode(value)


def records(row: Guarded, collection: str) -> Iterator[tuple[str, Stored]]:
    prefix = column(collection, "")
    for name, value in row.columns.items():
        if name.startswith(prefix):
            yield name[len(prefix) :].decode(), _decode(value)


def holders(row: Guarded, collection: str, field: str | None, value: str) -> list[str]:
    """The ids of the records that have a value in a field. The field None is the id itself."""
    if field is None:
        return [value] if column(collection, value) in row.columns else []
    found = ((id, record.fields.get(field)) for id, record in records(row, collection))
    return [id for id, held in found if rules.as_text(held, field) == value]


def notes(row: Guarded) -> Notes:
    found = row.columns.get(NOTES)
    return msgspec.msgpack.decode(found, type=Notes) if found else Notes()


def check_unchanged(row: Guarded, deleted: dict[str, int], read: Read, since: int) -> None:
    """A read that is stale stays so. A copy of a refused commit can therefore never apply."""
    last_delete = deleted.get(read.collection, 0)
    if read.id is None:
        changed = max([last_delete, *(each.version for _, each in records(row, read.collection))])
    else:
        record = stored(row, read.collection, read.id)
        changed = record.version if record else last_delete
    if changed > since:
        what = "its list" if read.id is None else f"the record {read.id!r:.60}"
        raise Stale(f"In {read.collection!r}, {what} has changed since the transaction read it.")


def check_size(row: Guarded) -> None:
    size = sum(len(name) + len(value) for name, value in row.columns.items() if name != NOTES)
    if size > limits.GROUP_BYTES:
        raise TooLarge(
            f"The group would take {size:,} bytes, and the limit is {limits.GROUP_BYTES:,}."
        )


def snapshot(row: Guarded, collections: dict[str, Collection]) -> Snapshot:
    shares = {name: Share(each.group, {}) for name, each in collections.items() if each.group}
    for name, value in row.columns.items():
        collection, _, id = name.decode().partition("\0")
        if collection in shares:
            shares[collection].records[id] = msgspec.Raw(value[_HEAD.size :])
    return Snapshot(row.version, shares)


def _decode(value: bytes) -> Stored:
    version, listed = _HEAD.unpack_from(value)
    return Stored(version, listed, value[_HEAD.size :])
