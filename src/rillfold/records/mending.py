"""Bringing lists and claims into line with the records, after a restore.

A backup of a store that takes writes reads records, lists and claims at different moments.
"""

from functools import partial

from rillfold.engines.contract import Engine, Guarded
from rillfold.engines.purge import pages
from rillfold.errors import Conflict
from rillfold.records import catalog, homes, listing, plain, rules
from rillfold.records.claims import Claim, Claims, Value
from rillfold.records.defining import together
from rillfold.records.reading import Reader
from rillfold.records.types import Collection


async def mend(
    engine: Engine, reader: Reader, claims: Claims, collections: dict[str, Collection]
) -> list[str]:
    """Returns a warning for each unique value that the backup caught in two records."""
    warnings: list[str] = []

    async def mend_home(key: bytes, row: Guarded) -> None:
        for name in {column.decode().partition("\0")[0] for column in row.columns}:
            if (collection := collections.get(name)) is None:
                continue
            records = [
                (id, record)
                for id, record in homes.records(row, name)
                if collection.group or key == homes.own_key(collection, id)
            ]
            cells = (listing.cell(collection, id, r.listed, live=True) for id, r in records)
            await listing.write(engine.rows, cells)
            for id, record in records:
                held = rules.unique_values(collection.unique, record.fields)
                for field, text in [*held, *[(None, id)] * bool(collection.group)]:
                    try:
                        claim = Claim(key, row.version - 1)
                        await claims.record(Value(collection, field, text), claim)
                    except Conflict as error:
                        warnings.append(
                            f"{error} So does {id!r:.60}, because it changed hands during the"
                            " backup. Change or delete one of the two."
                        )

    for collection in collections.values():
        if not collection.layout:
            await _relist(engine, reader, collection)
    if any(collection.layout for collection in collections.values()):
        async for rows in pages(partial(engine.guarded.scan, homes.SPACE)):
            await together(mend_home(*row) for row in rows)
    return warnings


async def _relist(engine: Engine, reader: Reader, collection: Collection) -> None:
    """A plain record may have been copied before its delete, and its list after."""
    async for ids in reader.every_id(collection):
        places = [listing.cell(collection, id, 0, live=True)[:2] for id in ids]
        marks = zip(ids, await engine.rows.get(listing.SPACE, places), strict=True)
        struck = {id: mark[0] for id, mark in marks if mark and mark[1] is None}
        rows = await engine.rows.read(
            catalog.SPACE, [plain.data_slice(collection, id) for id in struck]
        )
        cells = (
            listing.cell(collection, id, stamp + 1, live=True)
            for (id, stamp), row in zip(struck.items(), rows, strict=True)
            if plain.latest(row).fields is not None
        )
        await listing.write(engine.rows, cells)
