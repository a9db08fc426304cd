"""Turning log records into a run of digested events, reading each event as seldom as possible."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rillfold import limits
from rillfold.logs.contract import Fetched
from rillfold.streams import sources
from rillfold.streams.digest import Digest, Digester
from rillfold.streams.intake import BATCH_ROWS, Parcel
from rillfold.streams.records import Batch, arrivals
from rillfold.streams.views import Extractor

RUN_EVENTS = 1_000_000
RUN_BYTES = 48 * limits.MIB
"""A run ends at either. Long runs are quick, since a cell is written once for all its events."""
PARSE_BYTES = 4 * limits.MIB
CACHED_FROM_EVENTS = 500
"""Smaller batches are quicker to read again together than to join."""


class DigestCache:
    """What checking a batch worked out, held until the batch is folded."""

    def __init__(self) -> None:
        self._digests: dict[bytes, Digest] = {}
        self._size = 0
        self._lock = threading.Lock()

    @property
    def full(self) -> bool:
        return self._size >= RUN_BYTES

    def add(self, parcels: Sequence[Parcel]) -> None:
        with self._lock:
            if self._size > 2 * RUN_BYTES:  # Other processes have been folding these.
                self._digests, self._size = {}, 0
            for _, batch, digest in parcels:
                if (
                    digest
                    and batch.count >= CACHED_FROM_EVENTS
                    and batch.nonce not in self._digests
                ):
                    self._digests[batch.nonce] = digest
                    self._size += digest.size

    def take(self, batch: Batch, views: Sequence[Extractor[Any]]) -> Digest | None:
        with self._lock:
            digest = self._digests.pop(batch.nonce, None)
            self._size -= digest.size if digest else 0
        return digest if digest and all(view.id in digest.extracts for view in views) else None


class Run(NamedTuple):
    """The records of a source from some offset up to `end`."""

    end: int
    offsets: list[int]
    batches: list[Batch]
    digests: list[Digest]
    """They cover the batches' events in order, but are not cut at the same places."""

    def per_event(self, per_batch: Sequence[Any]) -> NDArray[Any]:
        return np.repeat(per_batch, [batch.count for batch in self.batches])

    def standing(self) -> NDArray[np.bool_]:
        """Which events have not been erased."""
        standing = np.ones(sum(batch.count for batch in self.batches), bool)
        start = 0
        for batch in self.batches:
            if batch.struck:
                standing[np.add(batch.struck, start)] = False
            start += batch.count
        return standing


def read_run(fetched: Fetched, views: Sequence[Extractor[Any]], cache: DigestCache) -> Run:
    """As many of the fetched records as fit in a run."""
    digester = Digester(views[0].reading, views)
    batches: list[Batch] = []
    digests: list[Digest] = []
    events = size = 0
    for covered, digest in _digests(fetched, digester, views, cache):
        batches += covered
        digests.append(digest)
        events += sum(batch.count for batch in covered)
        size += digest.size
        if events >= RUN_EVENTS or size >= RUN_BYTES:
            break
    offsets = [record.offset for record in fetched.records[: len(batches)]]
    whole = len(batches) == len(fetched.records)
    return Run(fetched.end if whole else offsets[-1] + 1, offsets, batches, digests)


def _digests(
    fetched: Fetched, digester: Digester, views: Sequence[Extractor[Any]], cache: DigestCache
) -> Iterator[tuple[list[Batch], Digest]]:
    waiting: list[Batch] = []
    lines: list[bytes] = []
    events = size = 0

    def read_waiting() -> Iterator[tuple[list[Batch], Digest]]:
        nonlocal waiting, lines, events, size
        if waiting:
            arrivals_us = arrivals([b.arrived_us for b in waiting], [b.count for b in waiting])
            yield waiting, digester.digest(digester.parse(b"".join(lines), events), arrivals_us)
            waiting, lines, events, size = [], [], 0, 0

    foreign = views[0].reading.source is not None
    for record in fetched.records:
        batch = sources.as_batch(record) if foreign else Batch.decode(record.payload)
        if not foreign and (digest := cache.take(batch, views)):
            yield from read_waiting()
            yield [batch], digest
            continue
        waiting.append(batch)
        lines.append(batch.lines())
        events += batch.count
        size += len(lines[-1])
        if events >= BATCH_ROWS or size >= PARSE_BYTES:
            yield from read_waiting()
    yield from read_waiting()
