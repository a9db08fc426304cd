"""The records of a user's topic that its stream could not read.

Each source has a tally, (position, letters before it), which is folded like any total and so
counts each letter once. The nth letter takes slot n of a ring, which keeps the latest ones.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from rillfold import limits
from rillfold.concurrency import compute
from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.logs.contract import Fetched, Record
from rillfold.streams import sources
from rillfold.streams.catalog import SPACE, Stream
from rillfold.streams.runs import DigestCache, Run, read_run
from rillfold.streams.types import DeadLetter, DeadLetters
from rillfold.streams.views import View
from rillfold.times import from_us

REASON_CHARACTERS = 500


class _Tally(NamedTuple):
    partition: int
    letters: int


class _Finding(NamedTuple):
    record: Record
    problem: str
    partly_read: bool


async def keep(engine: Engine, stream: Stream, partition: int, fetched: Fetched, run: Run) -> None:
    """Must come before the progress of any view passes the run."""
    if stream.letters is None:
        return
    place = (tallies_row(stream.letters), fetched.source)
    [stored] = await engine.rows.get(SPACE, [place])
    position, count = (stored[0], _tally(stored[1]).letters) if stored else (0, 0)
    views = stream.foldable(stream.wanted.ids())
    found = await compute(len(run.batches), partial(_find, fetched, run, views, position))

    ring = _ring_row(stream.letters, fetched.source)
    cells: list[Cell] = [
        (ring, _slot(number), finding.record.offset, _encode(partition, finding), 0)
        for number, finding in list(enumerate(found, count))[-limits.DEAD_LETTERS :]
    ]
    await engine.rows.write(SPACE, cells)
    tally = msgspec.msgpack.encode(_Tally(partition, count + len(found)))
    await engine.rows.write(SPACE, [(*place, max(position, run.end), tally, 0)])


async def read(
    engine: Engine, stream: Stream, limit: int, partition: int | None = None
) -> DeadLetters:
    """How many there have been, and the latest `limit`, of one partition or of all."""
    if stream.letters is None:
        return DeadLetters(0, [])
    [columns] = await engine.rows.read(SPACE, [Slice(tallies_row(stream.letters))])
    count = 0
    latest: list[DeadLetter] = []
    for source, _, value in columns:
        tally = _tally(value)
        if partition in (None, tally.partition):
            count += tally.letters
            ring = _ring_row(stream.letters, source)
            numbers = range(tally.letters)[::-1][:limit]
            stored = await engine.rows.get(SPACE, [(ring, _slot(number)) for number in numbers])
            latest += [_decode(version[1]) for version in stored if version and version[1]]
            latest.sort(key=lambda letter: (letter.time, letter.offset), reverse=True)
            del latest[limit:]
    return DeadLetters(count, latest)


def _find(fetched: Fetched, run: Run, views: Sequence[View[Any]], position: int) -> list[_Finding]:
    """Those of the run's records from `position` on that any of the views cannot read."""
    records = fetched.records[: len(run.batches)]
    if all(view.id in digest.extracts for digest in run.digests for view in views):
        return [f for f in _findings(records, run, views) if f.record.offset >= position]
    # The run was read for only some of them, as when a new view catches up.
    records = [record for record in records if record.offset >= position]
    found: list[_Finding] = []
    while records:
        run = read_run(fetched._replace(records=records), views, DigestCache())
        found += _findings(records, run, views)
        records = records[len(run.batches) :]
    return found


def _findings(
    records: Sequence[Record], run: Run, views: Sequence[View[Any]]
) -> Iterator[_Finding]:
    start = 0
    for digest in run.digests if views else ():
        extracts = {view.id: digest.extracts[view.id] for view in views}
        for index, problem in sorted(digest._replace(extracts=extracts).problems.items()):
            partly_read = any(extract.chosen[index] for extract in extracts.values())
            yield _Finding(records[start + index], problem, partly_read)
        start += len(extracts[views[0].id].chosen)


def _encode(partition: int, finding: _Finding) -> bytes:
    offset, time_us, payload = finding.record
    problem = sources.fault(payload) or finding.problem
    reason = f"The record{problem[:REASON_CHARACTERS].rstrip('.')}."
    beginning = payload[: limits.DEAD_LETTER_BYTES].decode(errors="replace")
    return msgspec.msgpack.encode(
        DeadLetter(
            partition,
            offset,
            from_us(time_us),
            reason,
            finding.partly_read,
            beginning,
            len(payload),
        )
    )


_decode = msgspec.msgpack.Decoder(DeadLetter).decode


def _tally(value: bytes | None) -> _Tally:
    return msgspec.msgpack.decode(value or b"", type=_Tally)


def _slot(number: int) -> bytes:
    return (number % limits.DEAD_LETTERS).to_bytes(2)


def tallies_row(letters: bytes) -> bytes:
    return letters + b"tallies"


def _ring_row(letters: bytes, source: bytes) -> bytes:
    return letters + b"ring" + source
