"""Flags, switches and their history, in one row, so that a change lands whole on every engine.

    f kind:name NUL field          -> the field's value, of which the latest stamp wins
    h kind:name NUL stamp id       -> the change, for the history of one name
    r id                           -> nothing: its stamp is the one that the change was given
    t stamp id                     -> kind:name, for the history of all, and to notice changes by

A change is stamped above every change that it can see, so a slow clock never loses one, and a
repeat gets the stamp of the original, so it never undoes a later one. Neither needs a lock.
"""

import math
import os
import time
from collections.abc import Callable
from hashlib import blake2b
from itertools import groupby
from typing import Any

import msgspec

from rillfold import cursors
from rillfold.concurrency import compute
from rillfold.engines.contract import Cell, Column, Engine, Slice, prefix_end, prefixed
from rillfold.errors import Unreadable
from rillfold.flags.mirror import Mirror, Snapshot
from rillfold.flags.rules import Rule
from rillfold.flags.types import Change, Changes, Feature, Flag, Kind
from rillfold.times import from_us, now_us

SPACE = "flags"
ROW = b"journal"
FORMAT = 1
EXISTS = "exists"
"""A field of its own, so that an update which races a delete cannot bring half a flag back."""
ID_BYTES = 12
WATCHED_CHANGES = 8
"""More than the latest one, since concurrent changes may land out of their stamps' order."""
RELOAD_S = 60.0
"""Everything is read this often anyway, as a restore brings changes with old stamps."""

type Parsed = dict[tuple[object, ...], Rule | Feature | None]
"""Each flag or switch, by the changes that wrote its fields."""

_LATEST = Slice(ROW, b"t", b"u", WATCHED_CHANGES, descending=True)


class Journal:
    def __init__(self, engine: Engine) -> None:
        self._rows, self._read = engine.rows, engine.rows.read
        self._loaded_at = -math.inf
        self._parsed: Parsed = {}
        self.mirror = Mirror(self._fetch)

    async def record(
        self,
        kind: Kind,
        name: str,
        action: str,
        fields: dict[str, Any],
        note: str,
        key: bytes | None,
        check: Callable[[Snapshot], object] | None = None,
    ) -> Snapshot:
        """Writes the fields, of which None deletes. `check` may refuse all but a repeat."""
        said = msgspec.json.encode([kind, name, action, fields, note], order="sorted")
        change = blake2b(said + (key or os.urandom(16)), digest_size=ID_BYTES).digest()
        # The stamp is fixed before the receipt is sought. So an attempt that misses the receipt of
        # a quicker twin is still stamped below whatever follows that twin.
        began, before = now_us(), await self.mirror.refresh()
        [receipt] = await self._rows.get(SPACE, [(ROW, b"r" + change)])
        if check and not receipt:
            check(before)
        stamp = receipt[0] if receipt else max(began, before.stamp + 1)
        subject, place = f"{kind}:{name}".encode(), stamp.to_bytes(8) + change
        shown = {field: v for field, v in fields.items() if v is not None and field != EXISTS}
        entry = Change(from_us(stamp), kind, name, action, shown, note)
        columns = {
            b"h%b\0%b" % (subject, place): _pack(change, entry),
            b"r" + change: b"",
            b"t" + place: subject,
        } | {
            b"f%b\0%b" % (subject, field.encode()): None if value is None else _pack(change, value)
            for field, value in fields.items()
        }
        # A repeat is written again, as the original may have reached too few replicas.
        cells: list[Cell] = [(ROW, column, stamp, value, 0) for column, value in columns.items()]
        await self._rows.write(SPACE, cells)
        return await self.mirror.refresh()

    async def reload(self) -> None:
        """After a restore."""
        self._loaded_at = -math.inf
        await self.mirror.refresh()

    async def history(self, subject: str | None, limit: int, cursor: str | None) -> Changes:
        """Of one `kind:name`, or of all."""
        prefix = b"h%b\0" % subject.encode() if subject else b"t"
        stop = prefix + cursors.decode(cursor, bytes) if cursor else prefix_end(prefix)
        [found] = await self._read(SPACE, [Slice(ROW, prefix, stop, limit + 1, descending=True)])
        places = [column.removeprefix(prefix) for column, _, _ in found[:limit]]
        values = [value for _, _, value in found[:limit]]
        if not subject:
            pairs = zip(values, places, strict=True)
            wanted = [(ROW, b"h%b\0%b" % (named or b"", place)) for named, place in pairs]
            values = [version and version[1] for version in await self._rows.get(SPACE, wanted)]
        changes = [_unpack(value, Change) for value in values if value]
        return Changes(changes, cursors.encode(places[-1]) if len(found) > limit else None)

    async def _fetch(self, held: Snapshot | None) -> Snapshot:
        [latest] = await self._read(SPACE, [_LATEST])
        digest = blake2b(b"".join([column for column, _, _ in latest]), digest_size=6).hexdigest()
        changes = f"{latest[0][1] if latest else 0:x}-{digest}"
        recent = time.monotonic() - self._loaded_at < RELOAD_S
        if held and recent and held.version.startswith(changes):
            return held
        [fields] = await self._read(SPACE, [prefixed(ROW, b"f")]) if latest else [[]]
        self._parsed = parsed = await compute(len(fields), lambda: _parse(fields, self._parsed))
        self._loaded_at = time.monotonic()
        # The sum tells clients of what a restore brought, which the latest changes do not show.
        total = sum(stamp for _, stamp, _ in fields) % 2**32
        return Snapshot(
            f"{changes}{total:08x}",
            {each.flag.key: each for each in parsed.values() if isinstance(each, Rule)},
            {each.name: each for each in parsed.values() if isinstance(each, Feature)},
        )


def _parse(fields: list[Column], known: Parsed) -> Parsed:
    """What no change has touched is taken from `known`."""
    parsed: Parsed = {}
    for subject, group in groupby(fields, lambda field: field[0][1:].partition(b"\0")[0]):
        own = list(group)
        mark = tuple((name, stamp, (value or b"")[: 1 + ID_BYTES]) for name, stamp, value in own)
        parsed[mark] = known[mark] if mark in known else _setting(subject.decode(), own)
    return parsed


def _setting(subject: str, fields: list[Column]) -> Rule | Feature | None:
    kind, _, name = subject.partition(":")
    values = {
        column.partition(b"\0")[2].decode(): _unpack(value or b"", Any)
        for column, _, value in fields
    }
    values["changed"] = from_us(max(stamp for _, stamp, _ in fields))
    if kind == "feature":
        return Feature(name=name, **values)
    return Rule(Flag(key=name, **values)) if values.pop(EXISTS, False) else None


def _pack(change: bytes, value: Any) -> bytes:
    """Equal stamps are decided by the value. With the id first, one change wins all its fields."""
    return bytes([FORMAT]) + change + msgspec.json.encode(value, order="sorted")


def _unpack(value: bytes, shape: Any) -> Any:
    if value[:1] != bytes([FORMAT]):
        raise Unreadable("A flag or a switch was written by a newer release. Upgrade Rillfold.")
    return msgspec.json.decode(value[1 + ID_BYTES :], type=shape)
