"""Unique values. Each has a guarded row, its claim, which names a home and a version of it.

A writer claims a value and then commits its home from exactly that version. The value is taken for
as long as a record in that home has it, so a change or a delete frees it with no further step.
While the home is still at the claimed version, the commit may yet land. Whoever takes over such a
claim first bumps the home's version, and the paused writer's commit then fails.

The id of a record in a group is claimed in the same way, which is also how its group is found.
"""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from rillfold import limits
from rillfold.engines.contract import Engine, Guarded
from rillfold.errors import Conflict
from rillfold.records import homes, rules
from rillfold.records.catalog import scope
from rillfold.records.types import Collection

SPACE = "records-claims"
PATIENCE_S = 0.5
"""How long an unfinished claim is left alone, so that racing writers do not undo each other."""
FIRST_PAUSE_S = 0.005
FORMER_HOMES = 8

_CLAIM, _FORMER = b"", b"former"


class Value(NamedTuple):
    collection: Collection
    field: str | None
    """None for the id."""
    text: str

    @property
    def key(self) -> bytes:
        return scope(self.collection) + msgspec.msgpack.encode((self.field, self.text))

    def holders(self, home: Guarded) -> list[str]:
        return homes.holders(home, self.collection.name, self.field, self.text)

    def taken(self) -> Conflict:
        name = self.collection.name
        if self.field is None:
            return rules.taken_id(name, self.text)
        return Conflict(f"Another record in {name!r} has the {self.field} {self.text!r:.100}.")


class Claim(NamedTuple):
    home: bytes
    version: int


class Overtaken(Exception):
    """The writer's home is past the version that it read."""


def claim_in(row: Guarded) -> Claim | None:
    return msgspec.msgpack.decode(row.columns[_CLAIM], type=Claim) if row.version else None


def former(row: Guarded) -> dict[bytes, int]:
    """The homes that an id has left, each with the time until which it keeps its receipts."""
    if _FORMER not in row.columns:
        return {}
    left = msgspec.msgpack.decode(row.columns[_FORMER], type=dict[bytes, int])
    return {home: until for home, until in left.items() if until > time.time()}


def _changes(value: Value, row: Guarded, ours: Claim) -> dict[bytes, bytes]:
    changes = {_CLAIM: msgspec.msgpack.encode(ours)}
    if value.field is None and (theirs := claim_in(row)) and theirs.home != ours.home:
        left = former(row) | {theirs.home: int(time.time()) + limits.RECEIPT_S}
        left.pop(ours.home, None)
        changes[_FORMER] = msgspec.msgpack.encode(dict([*left.items()][-FORMER_HOMES:]))
    return changes


class Claims:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def take(self, value: Value, ours: Claim) -> int:
        """Claims a value, or raises `Conflict`. Returns the version of the claim's own row."""
        guarded, key = self._engine.guarded, value.key
        # Rivals in one process take turns: compare-and-set is slow under contention.
        async with self._turns.setdefault(key, asyncio.Lock()):
            watched, since_s, pause_s = 0, 0.0, FIRST_PAUSE_S
            while True:
                [row] = await guarded.get(SPACE, [key])
                if (theirs := claim_in(row)) == ours:
                    return row.version
                if theirs and not (theirs.home == ours.home and theirs.version < ours.version):
                    if watched != row.version:
                        watched, since_s, pause_s = row.version, time.monotonic(), FIRST_PAUSE_S
                    if not await self._is_void(value, theirs, ours, since_s):
                        await asyncio.sleep(pause_s)
                        pause_s = min(2 * pause_s, PATIENCE_S / 4)
                        continue
                changes = _changes(value, row, ours)
                if await guarded.swap(SPACE, key, row.version, row.version + 1, changes):
                    return row.version + 1

    async def record(self, value: Value, held: Claim) -> None:
        """Claims a value that a record already has, unless the claim already names its home."""
        [row] = await self._engine.guarded.get(SPACE, [value.key])
        if (present := claim_in(row)) is None or present.home != held.home:
            with suppress(Overtaken):
                await self.take(value, held)

    async def _is_void(self, value: Value, theirs: Claim, ours: Claim, since_s: float) -> bool:
        """Whether a claim's home lacks the value, and cannot come to have it under that claim."""
        guarded = self._engine.guarded
        [home] = await guarded.get(homes.SPACE, [theirs.home])
        if theirs.home == ours.home and home.version != ours.version:
            raise Overtaken
        if theirs.home != ours.home and value.holders(home):
            raise value.taken()
        if home.version > theirs.version:
            return True
        if time.monotonic() - since_s < PATIENCE_S:
            return False
        return await guarded.swap(homes.SPACE, theirs.home, home.version, theirs.version + 1, {})
