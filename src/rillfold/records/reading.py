"""Reading records by id, wherever they are kept, in as few engine calls as that allows."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from rillfold import limits
from rillfold.engines.contract import Engine, Guarded
from rillfold.records import catalog, claims, homes, listing, plain
from rillfold.records.catalog import Catalog
from rillfold.records.claims import Value
from rillfold.records.types import Collection, Versioned, version_of


class Address(NamedTuple):
    home: bytes | None
    """None if no group has ever had the id."""
    moves: int = 0
    """Rises when the id is claimed anew."""
    former: Sequence[bytes] = ()
    """The homes that it has lately left."""


class Reader:
    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self._engine, self._catalog = engine, catalog

    async def read(self, wanted: Sequence[tuple[str, str]]) -> list[Versioned]:
        """Each (collection, id). Records of one group are read at one moment."""
        names, known = {name for name, _ in wanted}, self._catalog.seen
        while True:
            assumed = {name: known.get(name) or await self._catalog.get(name) for name in names}
            places = [(assumed[name], id) for name, id in wanted]
            merged = iter(await self._plain([p for p in places if not p[0].layout]))
            guarded = iter(await self._guarded([p for p in places if p[0].layout]))
            found = [next(guarded if collection.layout else merged) for collection, _ in places]
            # A guarded layout is given up only when it is empty, so a hit proves it current.
            pairs = zip(places, found, strict=True)
            for name in {c.name for (c, _), each in pairs if c.layout and each.fields is None}:
                await self._catalog.get(name)
            if all(known[name].layout == assumed[name].layout for name in names):
                return found

    async def locate(self, places: Sequence[tuple[Collection, str]]) -> list[Address]:
        keys = [Value(collection, None, id).key for collection, id in places if collection.group]
        rows = iter(await self._engine.guarded.get(claims.SPACE, keys) if keys else ())

        def address(collection: Collection, id: str) -> Address:
            if not collection.group:
                return Address(homes.own_key(collection, id))
            claim = claims.claim_in(row := next(rows))
            return Address(claim.home if claim else None, row.version, [*claims.former(row)])

        return [address(*place) for place in places]

    async def homes(self, keys: Iterable[bytes | None]) -> dict[bytes | None, Guarded]:
        distinct = [key for key in set(keys) if key]
        rows = await self._engine.guarded.get(homes.SPACE, distinct)
        return {None: Guarded(0, {}), **dict(zip(distinct, rows, strict=True))}

    async def every_id(self, collection: Collection) -> AsyncIterator[list[str]]:
        """Pages of all the ids that the collection has had."""
        after, more = None, True
        while more:
            ids, more = await listing.page(
                self._engine.rows, collection, after, limits.PAGE_ITEMS, deleted=True
            )
            if ids:
                yield ids
                after = ids[-1]

    async def _plain(self, places: list[tuple[Collection, str]]) -> list[Versioned]:
        """The same call reads the definitions again."""
        if not places:
            return []
        slices = [plain.data_slice(*place) for place in places]
        slices += map(self._catalog.slice, {collection.name for collection, _ in places})
        rows = await self._engine.rows.read(catalog.SPACE, slices)
        self._catalog.note(column for row in rows[len(places) :] for column in row)
        return [plain.latest(row).versioned(*p) for p, row in zip(places, rows, strict=False)]

    async def _guarded(self, places: list[tuple[Collection, str]]) -> list[Versioned]:
        if not places:
            return []
        addresses = await self.locate(places)
        rows = await self.homes(address.home for address in addresses)
        found = []
        for (collection, id), (home, moves, _) in zip(places, addresses, strict=True):
            record = homes.stored(rows[home], collection.name, id)
            version = version_of(collection, moves, (record or rows[home]).version)
            found.append(Versioned(id, version, record.fields if record else None))
        return found
