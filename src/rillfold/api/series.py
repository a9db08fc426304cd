"""`db.series`."""

import builtins
from collections.abc import AsyncIterator
from typing import Any

from rillfold import limits
from rillfold.api.arguments import Entries, entries, stamp, wire_time
from rillfold.api.backend import Backend
from rillfold.operations import series as ops
from rillfold.operations.series import DEFAULT_POINTS
from rillfold.series.types import DEFAULT_SPAN, Order, Point, Points, SeriesInfo
from rillfold.times import Time, now_us, spell


class AsyncSeries:
    """Time series. Each holds points in order of time for any number of keys."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def define(
        self, name: str, *, span: str = DEFAULT_SPAN, keep: str | None = None
    ) -> SeriesInfo:
        """Defines a series or changes it. A row covers `span`, and points expire after `keep`."""
        request = ops.SeriesDefinition(name, ops.SeriesSettings(span, keep))
        return await self._backend.call(ops.define_series, request)

    async def append(
        self,
        name: str,
        key: str,
        data: Any = None,
        *,
        time: Time | None = None,
        id: str | None = None,
    ) -> None:
        """Adds a point with any JSON data, at `time` or now. The same time and id replace it."""
        await self.append_many(name, [(key, data, time, id)])

    async def append_many(self, name: str, points: Entries) -> None:
        """Adds points, each of `key` and optionally `data`, `time` and `id`."""
        batch = entries(ops.NewPoint, points)
        for point in batch:
            point.time = stamp(point.time)
        await self._backend.call(ops.append_points, ops.NewPoints(name, batch, spell(now_us())))

    async def read(
        self,
        name: str,
        key: str,
        *,
        start: Time | None = None,
        end: Time | None = None,
        order: Order = "newest",
        limit: int = DEFAULT_POINTS,
        cursor: str | None = None,
        stream: str | None = None,
    ) -> Points:
        """A page of the points with start <= time < end. Name the `stream`, if one feeds them."""
        bounds = [None if time is None else str(wire_time(time)) for time in (start, end)]
        request = ops.PointsRequest(name, key, bounds[0], bounds[1], order, limit, cursor, stream)
        return await self._backend.call(ops.read_points, request)

    async def iterate(
        self,
        name: str,
        key: str,
        *,
        start: Time | None = None,
        end: Time | None = None,
        order: Order = "oldest",
        cursor: str | None = None,
        stream: str | None = None,
    ) -> AsyncIterator[Point]:
        """Every point of a range, fetched a page at a time."""
        bounds: dict[str, Any] = {"start": start, "end": end, "order": order, "stream": stream}
        while True:
            page = await self.read(name, key, limit=limits.PAGE_ITEMS, cursor=cursor, **bounds)
            for point in page.points:
                yield point
            if (cursor := page.next) is None:
                return

    async def drop(self, name: str) -> None:
        """Drops a series, with the points of all its keys."""
        await self._backend.call(ops.drop_series, ops.SeriesName(name))

    async def sweep(self) -> None:
        """Frees expired and dropped points now. A background job does so every minute."""
        await self._backend.call(ops.sweep_series, ops.EverySeries())

    async def list(self) -> builtins.list[SeriesInfo]:
        """The series by name, apart from those that streams feed."""
        return (await self._backend.call(ops.list_series, ops.EverySeries())).series
