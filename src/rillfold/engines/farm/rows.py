"""Rows on a farm. layout.py has a cell's bytes, and lua/row_write.lua a row's shape in Redis."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

from rillfold.algebra.lww import Version
from rillfold.engines.contract import Cell, Column, Rows, Scanned, Slice
from rillfold.engines.farm import scripts
from rillfold.engines.farm.layout import (
    PAST_COLUMN,
    ROW,
    affixes,
    decode_record,
    encode_record,
    escape,
    escaped_column,
)
from rillfold.engines.farm.quorum import Route
from rillfold.engines.farm.repair import Item, Repairs, write_repair
from rillfold.engines.farm.replicas import COMMAND_BYTES, Job, Replicas, complete, jobs
from rillfold.engines.farm.scan import list_keys, scan_page
from rillfold.limits import MIB

ATOMIC_BYTES = 8 * MIB
"""The columns and values of one row that the contract has land together."""
RECORD_COST_BYTES = 1000
"""What a record counts for towards `COMMAND_BYTES`, besides its length."""
RECORD_OVERHEAD_BYTES = len(encode_record(b"", 0, None, 0))
COMMAND_SLICES = 500
ROUND_RECORDS = 5000

type Row = tuple[bytes, Sequence[bytes]]
"""A key, and records of distinct columns."""


class _Reading:
    """One slice on its way through a row, over as many rounds as deletes and size make it take."""

    __slots__ = ("_descending", "_high", "_limit", "_low", "_size", "cells", "done", "key")

    def __init__(self, wanted: Slice) -> None:
        self.key, start, stop, self._limit, self._descending = wanted
        self._low = escape(start)
        self._high = None if stop is None else escape(stop)
        self._size = ROUND_RECORDS if self._limit is None else min(self._limit, ROUND_RECORDS)
        self.cells: list[tuple[bytes, int, bytes | None, int]] = []
        self.done = self._size <= 0

    def arguments(self) -> tuple[Any, ...]:
        low, high = b"[" + self._low, b"+" if self._high is None else b"(" + self._high
        return (
            (b"down", high, low, self._size) if self._descending else (b"up", low, high, self._size)
        )

    def absorb(self, answers: Sequence[list[Any]], deleted: bool, now_s: float) -> list[bytes]:
        """Takes each replica's [more, record, ...]. Returns the records that need writing back."""
        ends = [escaped_column(answer[-1]) for answer in answers if answer[0]]
        end = (max if self._descending else min)(ends) if ends else None
        records = answers[0][1:]
        stale: list[bytes] = []
        if len(answers) > 1:
            records, stale = self._reconcile([answer[1:] for answer in answers], end)
        for record in records:
            if record < self._low or (self._high is not None and record >= self._high):
                continue
            cell = decode_record(record)
            if 0 < cell[3] <= now_s:
                stale.append(record)
            elif deleted or cell[2] is not None:
                self.cells.append(cell)
        if self._limit is not None:
            del self.cells[self._limit :]
        if end is None or len(self.cells) == self._limit:
            self.done = True
        elif self._descending:
            self._high = end
        else:
            self._low = end + PAST_COLUMN
        self._size = min(4 * self._size, ROUND_RECORDS)
        return stale

    def _reconcile(
        self, versions: list[list[bytes]], end: bytes | None
    ) -> tuple[list[bytes], list[bytes]]:
        """The winning records as far as every replica has been read, and those that some lack."""
        winners = _winners(chain(*versions))
        if end is not None and self._descending:
            winners = [record for record in winners if record >= end]
        elif end is not None:
            winners = [record for record in winners if record < end + PAST_COLUMN]
        shared = set(versions[0]).intersection(*versions[1:])
        lacking = [record for record in winners if record not in shared]
        return winners[::-1] if self._descending else winners, lacking


class FarmRows(Rows):
    def __init__(self, replicas: Replicas, repairs: Repairs) -> None:
        self._replicas = replicas
        self._repairs = repairs

    async def write(self, space: str, cells: Sequence[Cell]) -> None:
        records = ((cell[0], encode_record(*cell[1:])) for cell in cells)
        await self._replicas.write(self.write_jobs(space, records))

    def write_jobs(self, space: str, records: Iterable[Item]) -> Iterator[Job]:
        """Commands that each hold whole rows. The items of a job are its records."""
        prefix, suffix = affixes(space, ROW)
        by_key: defaultdict[bytes, list[bytes]] = defaultdict(list)
        for key, record in records:
            by_key[key].append(record)

        def job(route: Route, rows: list[Row]) -> Job:
            words = ((prefix + key + suffix, len(some), *some) for key, some in rows)
            command = scripts.row_write(time.time(), *chain.from_iterable(words))
            return route, command, [record for _, some in rows for record in some]

        for route, rows in self._replicas.split(list(by_key.items()), itemgetter(0)):
            batch: list[Row] = []
            batch_bytes = 0
            for key, piece in _pieces(rows):
                cost = sum(map(len, piece)) + RECORD_COST_BYTES * len(piece)
                if batch and batch_bytes + cost > COMMAND_BYTES:
                    yield job(route, batch)
                    batch, batch_bytes = [], 0
                batch.append((key, piece))
                batch_bytes += cost
            yield job(route, batch)

    async def get(self, space: str, cells: Sequence[tuple[bytes, bytes]]) -> list[Version | None]:
        readings = await self._read(space, map(_only, cells), deleted=True)
        return [reading.cells[0][1:3] if reading.cells else None for reading in readings]

    async def read(
        self, space: str, slices: Sequence[Slice], *, deleted: bool = False
    ) -> list[list[Column]]:
        readings = await self._read(space, slices, deleted)
        return [[cell[:3] for cell in reading.cells] for reading in readings]

    async def drop(self, space: str, keys: Sequence[bytes]) -> None:
        prefix, suffix = affixes(space, ROW)

        def unlink(part: Sequence[bytes]) -> bytes:
            return scripts.command("UNLINK", *(prefix + key + suffix for key in part))

        await self._replicas.write(jobs(self._replicas.split(keys), COMMAND_SLICES, unlink))

    async def keys(
        self, space: str, prefixes: tuple[bytes, ...], cursor: bytes | None = None
    ) -> Scanned[bytes]:
        return await list_keys(self._replicas, space, (ROW,), prefixes, cursor)

    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Cell]:
        records, cursor = await scan_page(self._replicas, space, (ROW,), prefix, cursor)
        cells = [(key, decode_record(record)[0]) for key, record in records]
        readings = await self._read(space, map(_only, cells), deleted=True)
        return Scanned([(r.key, *cell) for r in readings for cell in r.cells], cursor)

    async def _read(self, space: str, slices: Iterable[Slice], deleted: bool) -> list[_Reading]:
        replicas = self._replicas
        prefix, suffix = affixes(space, ROW)

        def pack(part: Sequence[_Reading]) -> bytes:
            words = ((prefix + reading.key + suffix, *reading.arguments()) for reading in part)
            return scripts.row_read(*chain.from_iterable(words))

        readings = pending = list(map(_Reading, slices))
        most_slices = COMMAND_SLICES
        while pending := [reading for reading in pending if not reading.done]:
            work = jobs(replicas.split(pending, attrgetter("key")), most_slices, pack)
            done = complete(await replicas.read(work, replicas.quorum))
            now_s = time.time()
            stale: list[Item] = []
            for (_, _, part), answers in done:
                # A script stops at its budget, and the slices that it left wait for the next round.
                for reading, *versions in zip(part, *answers, strict=False):
                    stale += ((reading.key, r) for r in reading.absorb(versions, deleted, now_s))
            covered = [min(map(len, answers)) for _, answers in done]
            most_slices = min(2 * max(covered), COMMAND_SLICES)
            if stale:
                self._repairs.request(self._mend, space, stale)
        return readings

    async def _mend(self, space: str, records: Sequence[Item]) -> None:
        for route, command, part in self.write_jobs(space, records):
            for instance in route:
                await write_repair(self._replicas.meter, instance, command, len(part))


def _only(cell: tuple[bytes, bytes]) -> Slice:
    key, column = cell
    return Slice(key, column, column + b"\x00", 1)


def _winners(records: Iterable[bytes]) -> list[bytes]:
    """The greatest record of each column, in order."""
    return list({escaped_column(record): record for record in sorted(records)}.values())


def _pieces(rows: Iterable[tuple[bytes, list[bytes]]]) -> Iterator[Row]:
    """Each row whole, or in pieces if it is too large to have to land together."""
    for key, records in rows:
        if len(records) == 1:
            yield key, records
            continue
        records = _winners(records)
        stored_bytes = sum(map(len, records))
        # Escaping may have doubled a column, so the count errs on the side of keeping it whole.
        given_bytes = stored_bytes - RECORD_OVERHEAD_BYTES * len(records)
        if given_bytes > ATOMIC_BYTES:
            given_bytes -= sum(len(escaped_column(record)) // 2 for record in records)
        size = len(records)
        if given_bytes > ATOMIC_BYTES:
            size = max(1, size * COMMAND_BYTES // (stored_bytes + RECORD_COST_BYTES * size))
        for start in range(0, len(records), size):
            yield key, records[start : start + size]
