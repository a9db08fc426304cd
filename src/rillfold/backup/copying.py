"""Copying every space that the engine lists, while it takes writes.

A scan is no snapshot, but values merge, so a mix of moments is a state that the store could have
been in. That fails only where one stored thing depends on another. Those cases are all here, apart
from the views of streams, which tailing.py makes whole.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from rillfold.backup.frames import Cells, Data, Entries, GuardedRows
from rillfold.backup.tailing import is_bookkeeping
from rillfold.backup.types import Retry
from rillfold.engines.contract import Cell, Engine, Entry, Scanned, Slice
from rillfold.engines.purge import pages
from rillfold.feeds import graph, items, layers
from rillfold.social import marks
from rillfold.streams import catalog, sealed
from rillfold.values.cells import HEADS

STEP_ITEMS = 250
"""Feed items whose data is in memory at once."""


class Copier:
    def __init__(self, engine: Engine, private: set[str], retry: Retry) -> None:
        self._engine, self._private, self._retry = engine, private, retry

    async def parts(self) -> list[AsyncIterator[Data]]:
        """One for each space, to be run in order.

        Rows go before sets. So the file has no cleared data without the entry that displaced its
        item, and no stat without its place in the index of buckets. Spaces go by name, which a
        feature may rely on: if B is written before A, the file has no A without its B.
        """
        spaces = await self._retry(self._engine.spaces)
        return [
            # Sealed sources are read through the log.
            *map(self._rows, sorted(spaces.rows - self._private - {sealed.SPACE})),
            # A feed's first entries may have come since the spaces were listed.
            *map(self._sets, sorted(spaces.sets - self._private | {layers.SPACE})),
            *map(self._guarded, sorted(spaces.guarded - self._private)),
        ]

    async def _rows(self, space: str) -> AsyncIterator[Data]:
        async for cells in self._pages(self._engine.rows.scan, space):
            if space == items.DATA_SPACE:
                cells = [cell for cell in cells if not items.came_with_add(cell)]
            elif space == layers.SPACE:
                cells = graph.both_ways([c for c in cells if c[0] != layers.Layers.SLICE.key])
            elif space == catalog.SPACE:
                cells = [cell for cell in cells if not is_bookkeeping(cell[0])]
            elif space in (HEADS, marks.SPACE) and cells:
                cells = [*cells, *await self._retry(partial(self._whole_row, space, cells[0][0]))]
            yield Cells(space, cells)

    async def _sets(self, space: str) -> AsyncIterator[Data]:
        async for entries in self._pages(self._engine.sets.scan, space):
            if space == layers.SPACE:
                settled = []
                for start in range(0, len(entries), STEP_ITEMS):
                    step = entries[start : start + STEP_ITEMS]
                    data, found = await self._retry(partial(self._with_data, step))
                    settled += found
                    yield Cells(items.DATA_SPACE, data)
                entries = settled
            yield Entries(space, entries)

    async def _guarded(self, space: str) -> AsyncIterator[Data]:
        async for rows in self._pages(self._engine.guarded.scan, space):
            yield GuardedRows(space, rows)

    async def _whole_row(self, space: str, key: bytes) -> list[Cell]:
        """For a row whose cells change together, and which may have begun on the page before."""
        [columns] = await self._engine.rows.read(space, [Slice(key)])
        return [(key, *column, 0) for column in columns]

    async def _with_data(self, entries: Sequence[Entry]) -> tuple[list[Cell], list[Entry]]:
        """Feed entries, each with its data. One that has moved on since the scan is followed."""
        data: list[Cell] = []
        settled: list[Entry] = []
        while entries:
            settled += [entry for entry in entries if entry[3]]
            live = [entry for entry in entries if not entry[3]]
            places = [items.data_place(*entry[:3]) for entry in live]
            versions = await self._engine.rows.get(items.DATA_SPACE, places)
            bare = []
            for entry, place, version in zip(live, places, versions, strict=True):
                if version and version[1] is not None:
                    data.append((*place, *version, 0))
                    settled.append(entry)
                else:
                    bare.append(entry)
            # Data is cleared after its entry has moved, so one that has not moved never had any.
            marks = await self._engine.sets.lookup(layers.SPACE, [entry[:2] for entry in bare])
            entries = []
            for entry, mark in zip(bare, marks, strict=True):
                if mark == entry[2:]:
                    settled.append(entry)
                elif mark:
                    entries.append((*entry[:2], *mark))
        return data, settled

    def _pages[Item](
        self, scan: Callable[[str, bytes | None], Awaitable[Scanned[Item]]], space: str
    ) -> AsyncIterator[Sequence[Item]]:
        return pages(lambda cursor: self._retry(partial(scan, space, cursor)))
