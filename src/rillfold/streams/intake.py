"""Checking events against a definition, and packing them for the log."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from rillfold import limits
from rillfold.algebra.clock import HybridClock
from rillfold.errors import Invalid, TooLarge
from rillfold.logs.contract import RECORD_BYTES
from rillfold.streams.catalog import Stream
from rillfold.streams.digest import Digest, Digester
from rillfold.streams.events import Events
from rillfold.streams.files import Reader, Rows, open_body
from rillfold.streams.files.reader import screened
from rillfold.streams.records import Batch
from rillfold.times import wall_us

BATCH_ROWS = 10_000
"""Part of the stored format: a retry must be cut into the same batches to have the same keys."""
UNPACKED_BYTES = 4 * limits.BODY_BYTES
"""A body's events as JSON, which a CSV body's can exceed many times over."""

_arrival_clock = HybridClock(wall_us)


class Checked(NamedTuple):
    """A run of sound events."""

    lines: bytes
    size: int
    """How many."""
    arrived_us: int
    digest: Digest


class Parcel(NamedTuple):
    """A batch on its way to the log."""

    partition: int
    batch: Batch
    digest: Digest | None
    """Spares a second reading, if this process folds the batch."""


def check(digester: Digester, events: Events, lines: bytes) -> Checked:
    arrived_us = _arrival_clock.now_us(events.count)
    arrivals_us = np.arange(arrived_us, arrived_us + events.count)
    return Checked(lines, events.count, arrived_us, digester.digest(events, arrivals_us))


def describe(rows: Rows, unit: str, problems: Mapping[int, str]) -> Iterator[str]:
    """A sentence for each bad row, in order."""
    problems = {**problems, **{index: f" {why}" for index, why in rows.problems.items()}}
    for index in sorted(problems):
        yield f"{unit} {rows.places[index]}{problems[index].rstrip('.')}."


def pack_body(stream: Stream, body: bytes, media_type: str, key: bytes | None) -> list[Parcel]:
    """All of a request's events, unless one of them is bad."""
    parcels: list[Parcel] = []
    unpacked = 0
    with open_body(body, media_type, stream.digester.expected) as reader:
        for index, rows in enumerate(batches(reader)):
            if (unpacked := unpacked + len(rows.events)) > UNPACKED_BYTES:
                raise TooLarge(f"As JSON these events pass {UNPACKED_BYTES:,} bytes. Send fewer.")
            checked = _check_all(stream.digester, rows, reader.unit)
            parcels += pack(checked, stream.partitions, part_key(key, index))
    return parcels


def part_key(key: bytes | None, index: int) -> bytes | None:
    """The key of one of a request's batches."""
    return key and b"%d:%s" % (index, key)


def pack_chunk(stream: Stream, lines: bytes, key: bytes, load: str) -> list[Parcel]:
    """A load's chunk, which its sender has cut, and which must stay one batch."""
    if not lines.endswith(b"\n") or (count := lines.count(b"\n")) > BATCH_ROWS:
        raise Invalid(f"A chunk is 1 to {BATCH_ROWS:,} lines of JSON, each ending in a newline.")
    rows = screened(lines, lines, range(1, count + 1), {})
    return pack(_check_all(stream.digester, rows, "line"), stream.partitions, key, load)


def batches(reader: Reader) -> Iterator[Rows]:
    while (rows := reader.take(BATCH_ROWS)).count:
        yield rows


def _check_all(digester: Digester, rows: Rows, unit: str) -> Checked:
    checked = check(digester, digester.parse(rows.events, rows.count), rows.events)
    for problem in describe(rows, unit, checked.digest.problems):
        raise Invalid(f"No event was written, because {problem}")
    return checked


def pack(
    checked: Checked, partitions: int, key: bytes | None, load: str | None = None
) -> list[Parcel]:
    """Copies must meet in one partition. So events' ids pick it, or else the batch's key."""
    lines, size, arrived_us, digest = checked

    def batch(lines: bytes, size: int, share: int) -> Batch:
        hashed = None if key is None else xxh3_128_digest(b"%d:%s" % (share, key))
        packed = Batch.pack(lines, size, arrived_us, hashed, load)
        if len(packed.body) > RECORD_BYTES - limits.KIB:
            raise TooLarge(f"A batch of {size:,} events does not fit in a record of the log.")
        return packed

    if digest.ids is None or partitions == 1:
        whole = batch(lines, size, 0)
        return [Parcel(_partition(whole.key, partitions), whole, digest)]
    shares: dict[int, list[bytes]] = defaultdict(list)
    for event_id, line in zip(digest.ids, lines.split(b"\n"), strict=False):
        shares[_partition(event_id, partitions)].append(line)
    return [
        Parcel(partition, batch(join_lines(share), len(share), partition), None)
        for partition, share in shares.items()
    ]


def strike(stream: Stream, parcels: Sequence[Parcel]) -> list[Parcel]:
    """Keeps what was unloaded or erased from coming back into the log."""
    struck = ((parcel, stream.exclusions.strike(parcel.batch)) for parcel in parcels)
    return [parcel._replace(batch=batch) for parcel, batch in struck if batch]


def join_lines(lines: Sequence[bytes]) -> bytes:
    return b"\n".join([*lines, b""])


def _partition(key: bytes | None, partitions: int) -> int:
    return random.randrange(partitions) if key is None else int.from_bytes(key[-4:]) % partitions
