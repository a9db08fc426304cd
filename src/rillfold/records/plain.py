"""Records that merge field by field: a row for each, and a column for each field.

Every column starts with the record's *life*: its creation stamp and its creator's token. Only the
latest life is read, and a delete ends it for good, so no late patch brings part of a record back.
A write's receipt lands in the same row, and so together with it. A field's value starts with its
writer's *tag*, which settles a tie of stamps in a way that the record's version can show.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import msgspec

from rillfold import limits
from rillfold.engines.contract import STAMP_MAX, Cell, Column, Rows, Slice, prefixed
from rillfold.errors import Conflict, NotFound, RillfoldError, TooLarge
from rillfold.records import listing, rules
from rillfold.records.catalog import SPACE, Catalog, being_changed, scope
from rillfold.records.types import Collection, Fields, Versioned, Write, version_of

DATA, RECEIPT = b"d", b"r"
LIFE_BYTES = len(DATA) + 8 + rules.TOKEN_BYTES
TAG_BYTES = 6
BEGUN, ENDED, REMOVED = b"begun", b"ended", b""
ENDED_MINOR = 2**128 - 1


class Life(NamedTuple):
    """The latest life in a row."""

    prefix: bytes
    created: int
    stamps: dict[str, int]
    fields: Fields | None
    tags: int = 0
    """The sum of its fields' tags."""

    def versioned(self, collection: Collection, id: str) -> Versioned:
        # Any merge that changes a field raises its stamp or else its tag, and so the sum.
        ages = sum(stamp - self.created + 1 for stamp in self.stamps.values())
        minor = (ages << 8 * TAG_BYTES) + self.tags
        if self.prefix and self.fields is None:
            minor = ENDED_MINOR
        return Versioned(id, version_of(collection, self.created, minor), self.fields)


def key(collection: Collection, id: str) -> bytes:
    return scope(collection) + id.encode()


def data_slice(collection: Collection, id: str) -> Slice:
    return prefixed(key(collection, id), DATA)


def latest(columns: Sequence[Column]) -> Life:
    """From a row's live data columns."""
    if not columns:
        return Life(b"", 0, {}, None)
    prefix = columns[-1][0][:LIFE_BYTES]
    created = int.from_bytes(prefix[len(DATA) : len(DATA) + 8])
    (head, _, state), *rest = (column for column in columns if column[0].startswith(prefix))
    if head != prefix or state != BEGUN:
        return Life(prefix, created, {}, None)
    named = [(name[LIFE_BYTES:].decode(), stamp, value or b"") for name, stamp, value in rest]
    fields = {name: msgspec.json.decode(v[TAG_BYTES:]) for name, _, v in named if v[TAG_BYTES:]}
    tags = sum(int.from_bytes(value[:TAG_BYTES]) for _, _, value in named)
    return Life(prefix, created, {name: stamp for name, stamp, _ in named}, fields, tags)


class Turns:
    """Lets one process's creates and deletes of an id go one by one, so that only one succeeds."""

    def __init__(self) -> None:
        self._busy: dict[tuple[str, str], asyncio.Event] = {}

    @asynccontextmanager
    async def take(self, writes: Sequence[Write]) -> AsyncIterator[None]:
        places = {(each.collection, each.id) for each in writes if each.action != "patch"}
        while rival := next(filter(None, map(self._busy.get, places)), None):
            await rival.wait()
        done = asyncio.Event()
        self._busy |= dict.fromkeys(places, done)
        try:
            yield
        finally:
            for place in places:
                del self._busy[place]
            done.set()


async def write(
    rows: Rows,
    catalog: Catalog,
    collection: Collection,
    writes: Sequence[tuple[Write, bytes]],
    time_us: int,
) -> list[Fields | RillfoldError]:
    """Applies writes to distinct records, each with its token. Answers with each one's fields."""
    slices = []
    for each, token in writes:
        receipt = prefixed(key(collection, each.id), RECEIPT + token)
        slices += [data_slice(collection, each.id), receipt]
    found = await rows.read(SPACE, slices)
    plan = _Plan(collection, time_us)
    replies: list[Fields | RillfoldError] = []
    for (each, token), columns, receipts in zip(writes, found[::2], found[1::2], strict=True):
        try:
            replies.append(plan.add(each, token, columns, repeated=bool(receipts)))
        except (Conflict, NotFound, TooLarge) as error:
            replies.append(error)
    await listing.write(rows, plan.listed)
    await rows.write(SPACE, plan.cells)
    await listing.write(rows, plan.struck)
    # A change of definition closes the collection and then reads it. So either it has seen these
    # writes, or this sees it. Their receipts tell the retry which.
    now = await catalog.get(collection.name)
    if now.changing or now.layout:
        raise being_changed(collection.name)
    return replies


class _Plan:
    def __init__(self, collection: Collection, time_us: int) -> None:
        self._collection, self._time_us = collection, time_us
        self._receipts_expire = int(time.time()) + limits.RECEIPT_S
        self.cells: list[Cell] = []
        self.listed: list[Cell] = []
        self.struck: list[Cell] = []

    def add(self, write: Write, token: bytes, columns: list[Column], *, repeated: bool) -> Fields:
        life, row = latest(columns), key(self._collection, write.id)
        if repeated or life.prefix.endswith(token):
            return write.fields if life.fields is None else life.fields
        after = rules.applied(write, life.fields)
        changes: list[Column]
        if after is None:
            changes = [(name, STAMP_MAX, None) for name, _, _ in columns if name != life.prefix]
            changes.append((life.prefix, life.created + 1, ENDED))
            self.struck.append(listing.cell(self._collection, write.id, life.created, live=False))
        elif write.action == "create":
            stamp = max(self._time_us, life.created + 1)
            prefix = DATA + stamp.to_bytes(8) + token
            changes = [(prefix, stamp, BEGUN), *_columns(write, token, prefix, stamp)]
            self.listed.append(listing.cell(self._collection, write.id, stamp, live=True))
        else:
            rules.encode_fields(after)
            # Above whatever the caller can have read, however far ahead its writer's clock was.
            stamp = max(self._time_us, max(life.stamps.values(), default=life.created) + 1)
            changes = _columns(write, token, life.prefix, stamp)
        self.cells += [(row, *change, 0) for change in changes]
        self.cells.append((row, RECEIPT + token, 0, b"", self._receipts_expire))
        return (life.fields or {}) if after is None else after


def _columns(write: Write, token: bytes, prefix: bytes, stamp: int) -> list[Column]:
    values = {name: msgspec.json.encode(value) for name, value in write.fields.items()}
    values |= dict.fromkeys(write.remove, REMOVED)
    return [(prefix + name.encode(), stamp, token[:TAG_BYTES] + v) for name, v in values.items()]
