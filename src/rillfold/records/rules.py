"""What a write may hold and what it does to a record, wherever that record is kept."""

import os
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any

import msgspec

from rillfold import checks, limits
from rillfold.errors import Conflict, Invalid, NotFound, TooLarge
from rillfold.records.types import Collection, Fields, Read, Write

TOKEN_BYTES = 12

decode_fields = msgspec.json.Decoder(Fields).decode


def checked(write: Write) -> Write:
    """The write with its own copy of the fields, as they will read back."""
    if write.action not in ("create", "patch", "delete"):
        raise Invalid(f"A write's action is create, patch or delete, not {write.action!r:.60}.")
    checks.label(write.collection, "collection")
    checks.name(write.id, "id")
    if not isinstance(write.fields, Mapping):
        raise Invalid(f"A record's fields are an object, not {write.fields!r:.60}.")
    for field in (*write.fields, *write.remove):
        checks.name(field, "A field's name")
    for field in write.fields.keys() & write.remove:
        raise Invalid(f"The field {field!r} cannot be both set and removed.")
    if write.action != "patch" and write.remove:
        raise Invalid("Only a patch removes fields.")
    return msgspec.structs.replace(write, fields=decode_fields(encode_fields(dict(write.fields))))


def checked_read(read: Read) -> Read:
    checks.label(read.collection, "collection")
    if read.id is not None:
        checks.name(read.id, "id")
    return read


def encode_fields(fields: Fields) -> bytes:
    if len(fields) > limits.RECORD_FIELDS:
        raise TooLarge(f"A record has up to {limits.RECORD_FIELDS:,} fields, not {len(fields):,}.")
    return checks.as_json(fields, "The record", limits.RECORD_BYTES)


def applied(write: Write, before: Fields | None) -> Fields | None:
    """The record after the write. None is no record."""
    if write.action == "create":
        if before is not None:
            raise taken_id(write.collection, write.id)
        return write.fields
    if before is None:
        raise missing(write.collection, write.id)
    if write.action == "delete":
        return None
    removed = set(write.remove)
    return {name: v for name, v in (before | write.fields).items() if name not in removed}


def applied_in_group(write: Write, before: Fields | None, field: str, group: str) -> Fields | None:
    """As `applied`. A new record that does not name its group is given it."""
    after = applied(write, before)
    if after is not None and write.action == "create" and field not in after:
        return {field: group, **after}
    if after is not None and as_text(after.get(field), field) != group:
        raise Invalid(
            f"{field!r} must stay {group!r:.60} in the record {write.id!r:.60}, because it is the"
            f" group of {write.collection!r}. To move a record, delete it and create it again."
        )
    return after


def group_of(collection: Collection, fields: Fields) -> str | None:
    if collection.group is None:
        return None
    if not (group := as_text(fields.get(collection.group), collection.group)):
        raise Invalid(f"A record in {collection.name!r} needs its group, {collection.group!r}.")
    return group


def as_text(value: Any, field: str) -> str | None:
    """A unique value or a group. 7, 7.0 and "7" are one value, and null is none."""
    if value is None or value == "":
        return None
    if not isinstance(value, str | int | float):
        raise Invalid(f"{field!r} must be text, a number or a boolean, not {value!r:.60}.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else checks.encode(value, field).decode()
    checks.name(text, repr(field))
    return text


def unique_values(names: Iterable[str], fields: Fields | None) -> set[tuple[str, str]]:
    """Each (field, value) that a record holds."""
    return {(name, t) for name in names if fields and (t := as_text(fields.get(name), name))}


def token(key: str | None, *scope: str) -> bytes:
    """Stands for a request in its receipt. Without a key, no other request has the same."""
    if key is None:
        return os.urandom(TOKEN_BYTES)
    named = msgspec.msgpack.encode([checks.name(key, "The idempotency key"), *scope])
    return blake2b(named, digest_size=TOKEN_BYTES).digest()


def missing(collection: str, id: str) -> NotFound:
    return NotFound(f"{collection!r} has no record {id!r:.60}.")


def taken_id(collection: str, id: str) -> Conflict:
    return Conflict(f"{collection!r} already has a record {id!r:.60}.")
