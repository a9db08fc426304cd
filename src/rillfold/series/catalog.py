"""The series that callers append to, each as one cell. Those that streams feed are views.

A series' id follows from its name and from how often that was dropped, so processes that define it
at once agree on where its points go, with no compare-and-set.
"""

import builtins
import time
from collections.abc import Sequence
from functools import lru_cache

import msgspec
from xxhash import xxh3_64_digest

from rillfold import checks
from rillfold.engines.contract import Engine, Slice
from rillfold.errors import NotFound, Unreadable, suggestion
from rillfold.series import expiry, layout
from rillfold.series.layout import SPACE, Table
from rillfold.series.types import SeriesInfo
from rillfold.times import duration_us, now_us

CATALOG_ROW = b"catalog"
DROPPED_ROW = b"dropped"
"""The ids that may have points left under them, each stamped with when it was dropped."""


class _Entry(msgspec.Struct, frozen=True):
    info: SeriesInfo
    life: int
    """Rises when the series is dropped, which makes it odd, and when it is defined again."""
    revision: int = 0

    @property
    def dropped(self) -> bool:
        return self.life % 2 == 1

    def table(self) -> Table:
        name, span, keep = msgspec.structs.astuple(self.info)
        table_id = xxh3_64_digest(f"series {self.life} {name}".encode())
        keep_us = None if keep is None else duration_us(keep, "keep")
        return Table(table_id, layout.span_us(span), keep_us)


class Catalog:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def define(self, info: SeriesInfo) -> None:
        old = await self._latest(info.name)
        if old is None or old.dropped:
            new = _Entry(info, old.life + 1 if old else 0)
        else:
            new = old if old.info == info else _Entry(info, old.life, old.revision + 1)
        new.table()
        await self._put(new)

    async def table(self, name: str) -> Table:
        return (await self._get(name)).table()

    async def list(self) -> builtins.list[SeriesInfo]:
        return [entry.info for entry in await self._all()]

    async def drop(self, name: str) -> None:
        """Hides the points at once, and leaves them to `sweep`."""
        old = await self._get(name)
        await self._engine.rows.write(SPACE, [(DROPPED_ROW, old.table().id, now_us(), b"", 0)])
        await self._put(_Entry(old.info, old.life + 1))

    async def sweep(self) -> None:
        """Frees what has expired or was dropped. Safe in several processes at once."""
        rows = self._engine.rows
        [dropped] = await rows.read(SPACE, [Slice(DROPPED_ROW)])
        tables = {table.id: table for table in map(_Entry.table, await self._all())}
        for table in tables.values():
            await expiry.expire(self._engine, table)
        gone = {table_id: at_us for table_id, at_us, _ in dropped if table_id not in tables}
        settled = [i for i, at_us in gone.items() if now_us() - at_us >= expiry.GRACE_US]
        if gone:
            await expiry.drop(self._engine, *gone)
            until = int(time.time()) + expiry.CLEARED_S
            await rows.write(SPACE, [(DROPPED_ROW, i, gone[i], None, until) for i in settled])

    async def _get(self, name: str) -> _Entry:
        entry = await self._latest(name)
        if entry is None or entry.dropped:
            hint = suggestion(name, [entry.info.name for entry in await self._all()])
            raise NotFound(f"There is no series {name!r}.{hint or ' Define it first.'}")
        return entry

    async def _latest(self, name: str) -> _Entry | None:
        column = checks.label(name, "series").encode()
        [version] = await self._engine.rows.get(SPACE, [(CATALOG_ROW, column)])
        return _decode(version[1]) if version else None

    async def _all(self) -> Sequence[_Entry]:
        [columns] = await self._engine.rows.read(SPACE, [Slice(CATALOG_ROW)])
        return [entry for _, _, value in columns if not (entry := _decode(value)).dropped]

    async def _put(self, entry: _Entry) -> None:
        stamp, value = entry.life << 32 | entry.revision, msgspec.json.encode(entry)
        cell = (CATALOG_ROW, entry.info.name.encode(), stamp, value, 0)
        await self._engine.rows.write(SPACE, [cell])


@lru_cache(maxsize=4096)
def _decode(value: bytes) -> _Entry:
    try:
        return msgspec.json.decode(value, type=_Entry)
    except msgspec.DecodeError as error:
        raise Unreadable(f"A series' definition cannot be read: {error}.") from error
