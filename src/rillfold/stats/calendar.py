"""Time buckets, and covering a range with the fewest of them.

Minutes and hours are UTC's. Days, weeks (from Monday) and months are a time zone's.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple, get_args
from zoneinfo import ZoneInfo

from rillfold.stats.types import Grain
from rillfold.times import DAY, EPOCH, HOUR, MINUTE, from_us

GRAINS: tuple[Grain, ...] = get_args(Grain)
"""From the finest."""

USUAL_US: Mapping[Grain, int] = dict(
    zip(GRAINS, (MINUTE, HOUR, DAY, 7 * DAY, 30 * DAY), strict=True)
)


class Span(NamedTuple):
    """The buckets of one grain from `start` up to `stop`. None is no bound."""

    grain: Grain
    start: int | None
    stop: int | None


class Calendar(NamedTuple):
    zone: ZoneInfo

    def floor(self, grain: Grain, time_us: int) -> int:
        """The start of the bucket that holds a time."""
        return _bucket(self.zone, grain, time_us)[0]

    def after(self, grain: Grain, time_us: int) -> int:
        """The end of the bucket that holds a time."""
        return _bucket(self.zone, grain, time_us)[1]

    def ceil(self, grain: Grain, time_us: int) -> int:
        return self.after(grain, time_us - 1)

    def starts(self, grain: Grain, start: int, stop: int) -> Iterator[int]:
        """The start of each bucket that overlaps a range."""
        start = self.floor(grain, start)
        while start < stop:
            yield start
            start = self.after(grain, start)

    def cover(
        self,
        grains: Sequence[Grain],
        floors: Mapping[Grain, int],
        start: int | None,
        stop: int | None,
    ) -> list[Span] | None:
        """Spans that tile a range exactly, coarsest where possible, and above each grain's floor.

        `grains` run from the finest.
        """
        if start is not None and stop is not None and start >= stop:
            return []
        if not grains:
            return None
        *finer, grain = grains
        bounds = [bound for bound in (start, floors.get(grain)) if bound is not None]
        first = self.ceil(grain, max(bounds)) if bounds else None
        last = None if stop is None else self.floor(grain, stop)
        if first is None or last is None or first < last:
            before = [] if first is None else self.cover(finer, floors, start, first)
            behind = [] if last is None else self.cover(finer, floors, last, stop)
            if before is not None and behind is not None:
                return [*before, Span(grain, first, last), *behind]
        return self.cover(finer, floors, start, stop)


def _bucket(zone: ZoneInfo, grain: Grain, time_us: int) -> tuple[int, int]:
    if grain in ("minute", "hour"):
        start = time_us - time_us % USUAL_US[grain]
        return start, start + USUAL_US[grain]
    day = from_us(time_us).astimezone(zone).date()
    bounds = _bounds(zone, grain, day)
    # A clock that is put back just after midnight shows yesterday's date again for a while.
    return bounds if time_us < bounds[1] else _bounds(zone, grain, day + timedelta(1))


@lru_cache(maxsize=4096)
def _bounds(zone: ZoneInfo, grain: Grain, day: date) -> tuple[int, int]:
    if grain == "month":
        first = day.replace(day=1)
        following = (first + timedelta(31)).replace(day=1)
    elif grain == "week":
        first = day - timedelta(day.weekday())
        following = first + timedelta(7)
    else:
        first, following = day, day + timedelta(1)
    return _midnight(zone, first), _midnight(zone, following)


def _midnight(zone: ZoneInfo, day: date) -> int:
    """Where the clocks skip midnight, this is the moment that they jump."""
    local = EPOCH.replace(day.year, day.month, day.day, tzinfo=zone)
    return (local - EPOCH) // timedelta(microseconds=1)
