"""Writing a backup. It only reads the store."""

import os
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from pathlib import Path

from rillfold.backup import cold, file
from rillfold.backup.copying import Copier
from rillfold.backup.frames import Cells, Data, End, Entries, Frame, GuardedRows, Head, Records
from rillfold.backup.tailing import Tail
from rillfold.backup.types import Backup, Progress, Retry
from rillfold.cold.service import Cold
from rillfold.concurrency import in_thread
from rillfold.engines.contract import Engine
from rillfold.logs.contract import Log
from rillfold.times import from_us, now_us

FOLLOW_S = 5.0
"""How often the scans pause for the log. It is well within the sweeper's grace."""


async def save(
    engine: Engine,
    log: Log | None,
    private: set[str],
    target: Path | tuple[Cold, str],
    progress: Progress,
    retry: Retry,
) -> Backup:
    """`private` names the spaces that are about this store, and must not reach another."""

    async def fill(writer: file.Writer) -> AsyncGenerator[None]:
        async for share, frame in _frames(head, Copier(engine, private, retry), tail):
            if not isinstance(frame, Data) or frame.items:
                await in_thread(partial(writer.write, frame))
            progress(share, writer.counts.total())
            yield

    head = Head(os.urandom(16), now_us(), engine.region)
    tail = Tail(engine, log, retry)
    if isinstance(target, Path):
        path, unreached = str(target), list[str]()
        with file.writing(target) as writer:
            async for _ in fill(writer):
                pass
    else:
        path = f"cold://{target[1]}"
        writer, unreached = await cold.write(*target, fill)
    progress(1.0, writer.counts.total())
    warnings = tail.warnings + [
        f"{place} was down or empty. The next scrub that reaches it brings it up to date."
        for place in unreached
    ]
    return describe(path, head, writer.size_bytes, tail.streams, writer.counts, warnings)


async def _frames(head: Head, copier: Copier, tail: Tail) -> AsyncIterator[tuple[float, Frame]]:
    """Each with the share of the parts that are done, since no engine knows its size."""
    yield 0, head
    yield 0, await tail.begin()
    parts = await copier.parts()
    async for frame in tail.follow():
        yield 0, frame
    due = time.monotonic() + FOLLOW_S
    for done, part in enumerate(parts, 1):
        share = done / (len(parts) + 2)
        async for frame in part:
            yield share, frame
            if time.monotonic() >= due:
                async for frame in tail.follow():
                    yield share, frame
                due = time.monotonic() + FOLLOW_S
    share = (len(parts) + 1) / (len(parts) + 2)
    async for frame in tail.finish():
        yield share, frame
    yield share, End(tail.holdings, tail.warnings)


def describe(
    path: Path | str,
    head: Head,
    size_bytes: int,
    streams: list[str],
    counts: Counter[type],
    warnings: list[str],
) -> Backup:
    items = (counts[kind] for kind in (Entries, Cells, GuardedRows, Records))
    entries, cells, guarded_rows, records = items
    began = from_us(head.began_us)
    return Backup(
        str(path), began, size_bytes, streams, entries, cells, guarded_rows, records, warnings
    )
