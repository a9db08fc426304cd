"""The view that turns a segment of the log into a Parquet file for each of its days."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rillfold.concurrency import in_thread
from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.logs.contract import Fetched
from rillfold.stats.calendar import Calendar
from rillfold.streams.catalog import SPACE, Stream
from rillfold.streams.definition import Reading
from rillfold.streams.events import Events
from rillfold.streams.fields import Mask
from rillfold.streams.folder import Folder
from rillfold.streams.records import arrivals
from rillfold.streams.runs import DigestCache, read_run
from rillfold.streams.views import Extract, Extractor
from rillfold.times import from_us, now_us, zone
lazy from rillfold.streams.archive import columns
lazy from rillfold.streams.archive.columns import Fields

KINDS_KEPT = 4096
"""Pairs of a field and a kind of value that are remembered, for events whose fields never end."""


class _Whole(NamedTuple):
    lines: list[bytes]
    times_us: NDArray[np.int64]
    sound: Mask


class _Wholes(Extractor[_Whole]):
    """Takes every event whole, even one that the stream's `time` or `id` cannot be read from."""

    def __init__(self, view_id: bytes, reading: Reading) -> None:
        self.id, self.reading, self.fields, self.needed = view_id, reading, [], []

    def extract(self, events: Events, times_us: NDArray[np.int64], sound: Mask) -> Extract[_Whole]:
        chosen = np.ones(events.count, bool)
        chosen[list(events.problems)] = False
        return Extract(chosen, _Whole(events.lines, times_us, sound), {}, 0)


class _Taken(NamedTuple):
    lines: list[bytes]
    times_us: list[NDArray[np.int64]]
    """The time of arrival, where the event's own cannot be read."""
    sound: list[Mask]
    loads: list[str | None]


async def make_files(
    engine: Engine, folder: Folder, stream: Stream, view_id: bytes, partition: int, fetched: Fetched
) -> dict[date, bytes]:
    """Every earlier record of the source must have been through here, for telling the copies."""
    taken = await _take(folder, stream, view_id, partition, fetched)
    if not taken.lines:
        return {}
    fields = await in_thread(partial(columns.Fields, taken.lines))
    rule = stream.definition.archive
    seen = await _remember(engine, stream, view_id, fields)
    types = columns.choose(seen, rule.columns if rule else {})

    def encode() -> dict[date, bytes]:
        times_us = np.concatenate(taken.times_us)
        own_times_us = np.ma.array(times_us, mask=~np.concatenate(taken.sound))
        table = fields.table(types, own_times_us, taken.loads)
        days = _days(Calendar(zone(stream.definition.timezone)), times_us)
        return {day: columns.as_parquet(table, rows) for day, rows in days}

    return await in_thread(encode)


def _days(
    calendar: Calendar, times_us: NDArray[np.int64]
) -> Iterator[tuple[date, NDArray[np.int64]]]:
    """Each day, with the indexes of its events in the order of their times."""
    order = np.argsort(times_us, kind="stable")
    ordered_us, start = times_us[order], 0
    while start < len(order):
        day_us = calendar.floor("day", int(ordered_us[start]))
        stop = int(np.searchsorted(ordered_us, calendar.after("day", day_us)))
        yield from_us(day_us).astimezone(calendar.zone).date(), order[start:stop]
        start = stop


async def _take(
    folder: Folder, stream: Stream, view_id: bytes, partition: int, fetched: Fetched
) -> _Taken:
    view, owner = _Wholes(view_id, stream.definition.reading), stream.epoch or stream.id
    taken, records = _Taken([], [], [], []), fetched.records
    while records:
        rest = fetched._replace(records=records)
        run = await in_thread(partial(read_run, rest, [view], DigestCache()))
        records = records[len(run.batches) :]
        extracts = [digest.extracts[view_id] for digest in run.digests]
        kept = await folder.firsts(owner, partition, fetched.source, run, view.reading)
        kept &= np.concatenate([extract.chosen for extract in extracts])
        wholes: list[_Whole] = [extract.content for extract in extracts]
        sound = np.concatenate([whole.sound for whole in wholes])
        own_us = np.concatenate([whole.times_us for whole in wholes])
        arrived_us = arrivals([b.arrived_us for b in run.batches], [b.count for b in run.batches])
        loads = [batch.load and batch.load.partition("-")[0] for batch in run.batches]
        each_load = np.array(loads, object)[run.per_event(range(len(loads)))]
        taken.lines.extend(compress((line for w in wholes for line in w.lines), kept.tolist()))
        taken.times_us.append(np.where(sound, own_us, arrived_us)[kept])
        taken.sound.append(sound[kept])
        taken.loads.extend(each_load[kept].tolist())
    return taken


async def _remember(
    engine: Engine, stream: Stream, view_id: bytes, fields: Fields
) -> dict[str, set[str]]:
    """The kinds of value that each field has had, these included, in the order of first sight."""
    views = stream.foldable(stream.wanted.ids())
    read = (field for view in views for field in view.fields if field.kind == "number")
    numbers = {name for field in read for name in (field.name, *field.operands)}
    found: Sequence[tuple[str, str]] = await in_thread(lambda: list(fields.kinds(numbers)))
    row = view_id + b"kinds"
    [stored] = await engine.rows.read(SPACE, [Slice(row)])
    known = {column.partition(b" ")[2].decode() for column, _, _ in stored}
    room = max(0, KINDS_KEPT - len(stored))
    found = [pair for number, pair in enumerate(found) if number < room or pair[0] in known]
    # The higher stamp wins, and so the earlier sight.
    sights = enumerate(found, now_us())
    cells: list[Cell] = [(row, f"{k} {name}".encode(), -at, b"", 0) for at, (name, k) in sights]
    await engine.rows.write(SPACE, cells)
    [stored] = await engine.rows.read(SPACE, [Slice(row)])
    seen = defaultdict(set)
    for column, _, _ in sorted(stored, key=lambda cell: -cell[1]):
        kind, _, name = column.decode().partition(" ")
        seen[name].add(kind)
    return seen
