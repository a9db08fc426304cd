"""Which stored buckets answer a query's range, or why none can."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rillfold.errors import Invalid
from rillfold.stats.calendar import GRAINS, Span
from rillfold.stats.layout import Stat
from rillfold.stats.types import Grain, Query
from rillfold.times import HOUR, duration_us, spell, to_us

_PARTS: Mapping[Grain | None, Sequence[Grain]] = {
    None: GRAINS,
    "minute": ["minute"],
    "hour": ["minute", "hour"],
    "day": ["minute", "hour", "day"],
    "week": ["minute", "hour", "day", "week"],
    "month": ["minute", "hour", "day", "month"],
}


class Plan(NamedTuple):
    start: int | None
    stop: int | None
    spans: list[Span] | None
    """None where the total for all time is the answer."""
    expired_before: int | None = None


def plan(stat: Stat, query: Query, floors: Mapping[Grain, int], now_us: int) -> Plan:
    calendar = stat.calendar
    start = None if query.start is None else to_us(query.start, "from", calendar.zone)
    stop = None if query.stop is None else to_us(query.stop, "to", calendar.zone)
    if start is None and stop is None and query.last is None and query.every is None:
        return Plan(None, None, None)
    grains = _usable(stat, query.every, [t for t in (start, stop) if t is not None] or [now_us])

    if query.last is not None:
        if start is not None:
            raise Invalid("Give either `from` or `last`, not both.")
        end = now_us + 1 if stop is None else stop
        start = end - duration_us(query.last, "last")
        snap = query.every or _finest_kept(grains, floors, start) or grains[-1]
        start, stop = calendar.floor(snap, start), calendar.ceil(snap, end)
    if start is not None and stop is not None and start > stop:
        raise Invalid(f"`from` ({spell(start)}) is after `to` ({spell(stop)}).")

    expired_before = None
    if start is None and query.every is not None and all(grain in floors for grain in grains):
        kept_from = calendar.ceil(query.every, min(floors[grain] for grain in grains))
        if stop is None or stop > kept_from:
            start = expired_before = kept_from
    spans = calendar.cover(grains, floors, start, stop)
    if spans is None:
        raise _refusal(stat, grains, floors, start, stop)
    return Plan(start, stop, spans, expired_before)


def _usable(stat: Stat, every: Grain | None, near_us: Sequence[int]) -> Sequence[Grain]:
    """The stored grains that add up to `every`, around these times."""
    grains = [grain for grain in stat.grains if grain in _PARTS[every]]
    edges = (stat.calendar.floor, stat.calendar.after)
    if every and any(edge(every, t) % HOUR for t in near_us for edge in edges):
        grains = [grain for grain in grains if grain != "hour"]
    if not grains:
        kept = ", ".join([*stat.grains, "all time"])
        raise Invalid(
            f"This metric is not kept by {every or 'time'}, only by: {kept}."
            " Add to `every` in its definition."
        )
    return grains


def _finest_kept(
    grains: Sequence[Grain], floors: Mapping[Grain, int], time_us: int | None
) -> Grain | None:
    for grain in grains:
        if grain not in floors or (time_us is not None and floors[grain] <= time_us):
            return grain
    return None


def _refusal(
    stat: Stat,
    grains: Sequence[Grain],
    floors: Mapping[Grain, int],
    start: int | None,
    stop: int | None,
) -> Invalid:
    calendar = stat.calendar
    why = "cannot be covered exactly by stored buckets"
    if calendar.cover(grains, {}, start, stop) is not None:
        why = "has expired, in whole or in part"
    if (grain := _finest_kept(grains, floors, start)) is None:
        grain = min(grains, key=floors.__getitem__)
        start = floors[grain]
    start = None if start is None else calendar.floor(grain, start)
    if stop is not None:
        stop = stop if start is None else max(stop, start + 1)
        ends = (calendar.ceil(finer, stop) for finer in grains)
        stop = next(end for end in ends if calendar.cover(grains, floors, start, end) is not None)
    bounds = [f"{word}={spell(t)}" for word, t in (("from", start), ("to", stop)) if t is not None]
    return Invalid(f"That range {why}. The nearest that works is {' '.join(bounds)}.")
