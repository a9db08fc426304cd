"""Defining a collection, and changing the definition of one that has records.

A new unique field or group closes the collection to writes, checks its records and opens it again.
A guarded row orders rival changes, and the catalog mirrors it. Whatever an abandoned change wrote
is under a layout that nobody reads, or is a claim that was true.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rillfold import checks, limits
from rillfold.engines.contract import Engine, Slice
from rillfold.errors import Conflict, Invalid, TooLarge, Unavailable, Unsupported
from rillfold.records import catalog, homes, listing, plain, rules
from rillfold.records.catalog import Catalog
from rillfold.records.claims import Claim, Claims, Value
from rillfold.records.reading import Reader
from rillfold.records.types import Collection, Fields

SPACE = "records-definitions"
DUPLICATES_SHOWN = 20
IDS_SHOWN = 10
AT_ONCE = 64


class _Found(NamedTuple):
    id: str
    fields: Fields
    claim: Claim | None = None
    """For a guarded record, its home and a version that the home has left behind."""
    receipts: tuple[bytes, ...] = ()


class Definer:
    def __init__(self, engine: Engine, catalog: Catalog, reader: Reader, claims: Claims) -> None:
        self._engine, self._catalog, self._reader, self._claims = engine, catalog, reader, claims

    async def define(self, wanted: Collection) -> Collection:
        _check(wanted)
        stamp, old = await self._catalog.stamped(wanted.name)
        if old is None and len(await self._catalog.all()) >= limits.COLLECTIONS:
            raise TooLarge(f"A store has up to {limits.COLLECTIONS:,} collections.")
        if old == (same := replace(wanted, layout=old.layout if old else 0)):
            return same
        try:
            guarded = self._engine.guarded
        except Unsupported:
            if wanted.unique or wanted.group:
                raise
            await self._catalog.put(wanted, stamp + 1)
            return wanted
        [row] = await guarded.get(SPACE, [wanted.name.encode()])
        if row.version >= stamp and row.columns:
            old = catalog.decode(row.columns[b""])
        return await self._change(old, wanted, row.version, max(row.version, stamp) + 1)

    async def _change(
        self, old: Collection | None, wanted: Collection, expected: int, version: int
    ) -> Collection:
        kept = old.layout if old and old.group == wanted.group else 0
        new = replace(wanted, layout=kept or (version if wanted.unique or wanted.group else 0))
        added = [field for field in new.unique if not old or field not in old.unique]
        if old is None or (new.layout == old.layout and not added):
            return await self._publish(new, expected, version)
        if not new.layout:
            new = replace(new, layout=version)  # Versions only rise, and a layout is part of them.
        await self._publish(replace(old, changing=True), expected, version)
        try:
            await self._check_records(old, new, added)
            await self._convert(old, new, added)
        except Conflict, Invalid:
            await self._publish(replace(old, changing=False), version, version + 1)
            raise
        await self._publish(new, version, version + 1)
        if not old.layout:
            async for ids in self._reader.every_id(old):
                await self._engine.rows.drop(catalog.SPACE, [plain.key(old, id) for id in ids])
        return new

    async def _publish(self, collection: Collection, expected: int, version: int) -> Collection:
        key, columns = collection.name.encode(), {b"": catalog.encode(collection)}
        if not await self._engine.guarded.swap(SPACE, key, expected, version, columns):
            [(version, theirs)] = await self._engine.guarded.get(SPACE, [key])
            if collection.changing or theirs != columns:
                raise Unavailable(f"Another caller is defining {collection.name!r} too.")
        await self._catalog.put(collection, version)
        return collection

    async def _check_records(self, old: Collection, new: Collection, added: list[str]) -> None:
        holders: dict[tuple[str, str], list[str]] = defaultdict(list)
        async for page in self._records(old):
            if page and old.group != new.group:
                raise Conflict(
                    f"{old.name!r} has records, so its group cannot change."
                    " Define another collection and copy them over."
                )
            for record in page:
                try:
                    for value in rules.unique_values(added, record.fields):
                        holders[value].append(record.id)
                except Invalid as error:
                    raise Conflict(f"In the record {record.id!r:.60}, {error}") from None
        if shared := sorted((value, ids) for value, ids in holders.items() if len(ids) > 1):
            raise Conflict(
                f"The definition of {old.name!r} is unchanged, because records share these values: "
                + _some([_duplicate(*value, ids) for value, ids in shared], DUPLICATES_SHOWN, "; ")
                + "."
            )

    async def _convert(self, old: Collection, new: Collection, added: list[str]) -> None:
        async for page in self._records(old):
            if not old.layout:
                cells = (listing.cell(new, record.id, 1, live=True) for record in page)
                await listing.write(self._engine.rows, cells)
            await together(self._adopt(new, added, record) for record in page)
        if old.layout != new.layout:
            # Deleted ids stay known, for whoever follows the collection by scanning it.
            async for ids in self._reader.every_id(old):
                cells = (listing.cell(new, id, 0, live=False) for id in ids)
                await listing.write(self._engine.rows, cells)

    async def _adopt(self, new: Collection, added: list[str], record: _Found) -> None:
        claim = record.claim or Claim(homes.own_key(new, record.id), 0)
        if record.claim is None:
            document = msgspec.json.encode(record.fields)
            columns = {
                homes.column(new.name, record.id): homes.Stored(1, 1, document).encode(),
                homes.NOTES: msgspec.msgpack.encode(homes.Notes(list(record.receipts))),
            }
            await self._engine.guarded.swap(homes.SPACE, claim.home, 0, 1, columns)
        for field, text in rules.unique_values(added, record.fields):
            await self._claims.record(Value(new, field, text), claim)

    async def _records(self, old: Collection) -> AsyncIterator[list[_Found]]:
        async for ids in self._reader.every_id(old):
            yield await (self._fenced(old, ids) if old.layout else self._plain(old, ids))

    async def _plain(self, old: Collection, ids: list[str]) -> list[_Found]:
        rows = await self._engine.rows.read(catalog.SPACE, [Slice(plain.key(old, i)) for i in ids])
        found = []
        for id, row in zip(ids, rows, strict=True):
            life = plain.latest([column for column in row if column[0].startswith(plain.DATA)])
            receipts = tuple(name[1:] for name, _, _ in row if name.startswith(plain.RECEIPT))
            if life.fields is not None:
                found.append(_Found(id, life.fields, None, receipts))
        return found

    async def _fenced(self, old: Collection, ids: list[str]) -> list[_Found]:
        """Bumps each home, so that no commit under the old definition is still to land."""
        guarded, addresses = (
            self._engine.guarded,
            await self._reader.locate([(old, i) for i in ids]),
        )
        rows = await self._reader.homes(address.home for address in addresses)

        async def bump(key: bytes) -> None:
            version = rows[key].version
            if not await guarded.swap(homes.SPACE, key, version, version + 1, {}):
                [rows[key]] = await guarded.get(homes.SPACE, [key])

        await together(bump(key) for key in list(rows) if key)
        return [
            _Found(id, record.fields, Claim(home, rows[home].version - 1))
            for id, (home, *_) in zip(ids, addresses, strict=True)
            if home and (record := homes.stored(rows[home], old.name, id))
        ]


async def together(steps: Iterable[Awaitable[None]]) -> None:
    room = asyncio.Semaphore(AT_ONCE)

    async def run(step: Awaitable[None]) -> None:
        async with room:
            await step

    for failure in filter(None, await asyncio.gather(*map(run, steps), return_exceptions=True)):
        raise failure


def _check(wanted: Collection) -> None:
    for option, fields in (("unique", wanted.unique), ("search", wanted.search)):
        if len(fields) > limits.DECLARED_FIELDS:
            raise TooLarge(f"`{option}` takes up to {limits.DECLARED_FIELDS} fields.")
        if len({checks.name(field, f"A field in `{option}`") for field in fields}) < len(fields):
            raise Invalid(f"`{option}` names a field twice.")
    if wanted.group is not None:
        checks.name(wanted.group, "`group`")


def _duplicate(field: str, text: str, ids: list[str]) -> str:
    return f"{field} {text!r:.100} in {_some([f'{id!r:.60}' for id in ids], IDS_SHOWN, ', ')}"


def _some(parts: list[str], most: int, separator: str) -> str:
    rest = [f"and {len(parts) - most:,} more"] if len(parts) > most else []
    return separator.join(parts[:most] + rest)
