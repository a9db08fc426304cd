"""Freeing expired buckets, and whole stats."""

from collections.abc import Mapping

from rillfold.engines.contract import Engine
from rillfold.engines.purge import purge_rows, purge_sets
from rillfold.stats import layout
from rillfold.stats.calendar import Span
from rillfold.stats.layout import SPACE, Stat
from rillfold.stats.query import due_floors
from rillfold.stats.types import Grain

STEP_ROWS = 4096


async def expire(engine: Engine, stat: Stat, keep_us: Mapping[Grain, int], now_us: int) -> None:
    """Raises the floors first, so that a bucket is never read while it is half gone."""
    await layout.raise_floors(engine, stat, due_floors(stat, keep_us, now_us))
    rows = [
        (subset, shard) for subset in range(1 << len(stat.by)) for shard in layout.shards(subset)
    ]
    step = max(1, STEP_ROWS // len(rows))
    for grain, floor in (await layout.read_floors(engine, stat)).items():
        while buckets := await layout.listed(engine, stat, Span(grain, None, floor), step):
            keys = [stat.row(subset, grain, b) + shard for b in buckets for subset, shard in rows]
            await engine.rows.drop(SPACE, keys)
            await layout.unlist(engine, stat, grain, buckets)


async def drop(engine: Engine, *stat_ids: bytes) -> None:
    await purge_rows(engine, SPACE, *stat_ids)
    await purge_sets(engine, SPACE, *stat_ids)
