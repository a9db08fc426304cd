"""Where a stat is stored.

A row is (stat, subset of its `by`, grain, bucket, shard of the tags' hash). A column is (tags, log
source), its stamp is a position in that source, and its value totals the events before it.
Beside the rows, a two-level index of sets lists the buckets that hold anything.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from rillfold import limits
from rillfold.algebra.aggregates import Aggregate
from rillfold.engines.contract import Engine, Entry, Window
from rillfold.errors import TooLarge, Unavailable
from rillfold.stats.calendar import GRAINS, USUAL_US, Calendar, Span
from rillfold.stats.types import Grain, Tag

SPACE = "stats"
SHARDS = 16
ERA_BITS = 44
"""The index has a set for each 2**44 microseconds, about 200 days, so none grows with age."""
UNLISTED_BUCKETS = 100
"""Up to this many buckets are quicker to read than to look up in the index."""

encode_tags = msgspec.msgpack.Encoder().encode
decode_tags = msgspec.msgpack.Decoder(tuple[Tag, ...]).decode
_pack_row = struct.Struct(">Bcq").pack
_GRAIN_CODES = dict(zip((*GRAINS, None), (b"i", b"h", b"d", b"w", b"m", b"a"), strict=True))
_SHARD_CODES = [bytes([shard]) for shard in range(SHARDS)]


class Stat(NamedTuple):
    """One metric's totals. Its id is never reused, and the rest never changes under that id."""

    id: bytes
    aggregate: Aggregate[Any]
    by: Sequence[str]
    grains: Sequence[Grain]
    """From the finest. All time, the grain None, is kept as well."""
    calendar: Calendar

    def row(self, subset: int, grain: Grain | None, bucket: int) -> bytes:
        """What the keys of a bucket's rows start with. `subset` has a bit for each `by` field."""
        return self.id + b"t" + _pack_row(subset, _GRAIN_CODES[grain], bucket)

    def floors_row(self) -> bytes:
        return floors_row(self.id)


def floors_row(stat_id: bytes) -> bytes:
    return stat_id + b"f"


def shard_of(subset: int, tags: bytes) -> bytes:
    return _SHARD_CODES[crc32(tags) % SHARDS if subset else 0]


def shards(subset: int) -> list[bytes]:
    return _SHARD_CODES if subset else _SHARD_CODES[:1]


def tags_prefix(tags: Sequence[Tag], fields: int) -> bytes:
    """What the columns start with, whose first tags of `fields` are these."""
    unknown = fields - len(tags)
    padded = encode_tags([*tags, *[None] * unknown])
    return padded[: len(padded) - unknown]


async def read_floors(engine: Engine, stat: Stat) -> dict[Grain, int]:
    """For each grain that has expired in part, the start of the first bucket that is kept."""
    places = [(stat.floors_row(), grain.encode()) for grain in stat.grains]
    versions = await engine.rows.get(SPACE, places)
    return {grain: found[0] for grain, found in zip(stat.grains, versions, strict=True) if found}


async def raise_floors(engine: Engine, stat: Stat, floors: Mapping[Grain, int]) -> None:
    cells = [(stat.floors_row(), grain.encode(), floor, b"", 0) for grain, floor in floors.items()]
    await engine.rows.write(SPACE, cells)


def index_entries(stat: Stat, grain: Grain, buckets: Iterable[int]) -> list[Entry]:
    places = {(_era_key(stat, grain, bucket >> ERA_BITS), bucket) for bucket in buckets}
    places |= {(_era_key(stat, grain, None), bucket >> ERA_BITS) for _, bucket in places}
    return [(key, b"%d" % number, float(number), False) for key, number in places]


async def buckets_in(engine: Engine, stat: Stat, span: Span) -> list[int]:
    """The starts of the buckets in a span that may hold anything."""
    grain, start, stop = span
    if (
        start is not None
        and stop is not None
        and stop - start <= UNLISTED_BUCKETS * USUAL_US[grain]
    ):
        return list(stat.calendar.starts(grain, start, stop))
    buckets = await listed(engine, stat, span, limits.QUERY_BUCKETS + 1)
    if len(buckets) > limits.QUERY_BUCKETS:
        raise too_many_buckets()
    return buckets


async def listed(engine: Engine, stat: Stat, span: Span, limit: int) -> list[int]:
    """The first buckets of a span that are in the index."""
    grain, start, stop = span
    eras = await _between(
        engine,
        [_era_key(stat, grain, None)],
        None if start is None else start >> ERA_BITS,
        None if stop is None else (stop >> ERA_BITS) + 1,
        limit=2**16,
    )
    return await _between(engine, [_era_key(stat, grain, era) for era in eras], start, stop, limit)


async def unlist(engine: Engine, stat: Stat, grain: Grain, buckets: Sequence[int]) -> None:
    """Takes the earliest buckets out of the index."""
    keys = {_era_key(stat, grain, bucket >> ERA_BITS) for bucket in buckets}
    await engine.sets.trim(SPACE, list(keys), max(buckets) + 1.0)


def too_many_buckets() -> TooLarge:
    return TooLarge(
        f"A query covers up to {limits.QUERY_BUCKETS:,} time buckets."
        " Shorten the range, or choose a coarser `every`."
    )


async def _between(
    engine: Engine, keys: Sequence[bytes], start: int | None, stop: int | None, limit: int
) -> list[int]:
    below = None if stop is None else (float(stop), b"")
    above = None if start is None else (float(start), b"")
    hits, missing = await engine.sets.merge(SPACE, keys, Window(limit, below, above, True))
    if missing:
        raise Unavailable("Part of this metric cannot be read now.")
    return [int(score) for score, _, _ in hits]


def _era_key(stat: Stat, grain: Grain, era: int | None) -> bytes:
    return stat.id + _GRAIN_CODES[grain] + (b"" if era is None else b"%d" % era)
