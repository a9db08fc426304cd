"""Time series operations."""

from functools import partial
from typing import Any

from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from rillfold import checks, limits
from rillfold.concurrency import compute
from rillfold.errors import Invalid
from rillfold.operations.declaration import Accepted, Done, Message, WireTime, operation
from rillfold.operations.store import Store
from rillfold.series import points
from rillfold.series.types import DEFAULT_SPAN, Order, Points, SeriesInfo
from rillfold.times import now_us, to_us

DEFAULT_POINTS = 50


class SeriesSettings(Message):
    span: str = DEFAULT_SPAN
    keep: str | None = None


class SeriesDefinition(Message):
    name: str
    settings: SeriesSettings


class SeriesName(Message):
    name: str


class EverySeries(Message):
    pass


class SeriesList(Struct, frozen=True):
    series: list[SeriesInfo]


class NewPoint(Message):
    """Without a `time` it is dated now, and without an `id` it is known by a hash of its data."""

    key: str
    data: Any = None
    time: WireTime | None = None
    id: str | None = None


class NewPoints(Message):
    """Of two writes to one point, the one with the later `written` wins. The default is now."""

    name: str
    points: list[NewPoint]
    written: str | None = None


class PointsRequest(Message):
    name: str
    key: str
    start: str | None = field(default=None, name="from")
    stop: str | None = field(default=None, name="to")
    order: Order = "newest"
    limit: int = DEFAULT_POINTS
    cursor: str | None = None
    stream: str | None = None


@operation("PUT", "/v1/series/{name}", body="settings")
async def define_series(store: Store, request: SeriesDefinition) -> SeriesInfo:
    """Define a series, or change its span or expiry. The points that it has stay readable."""
    info = SeriesInfo(request.name, request.settings.span, request.settings.keep)
    await store.series.define(info)
    return info


@operation("GET", "/v1/series")
async def list_series(store: Store, request: EverySeries) -> SeriesList:
    """List the series, apart from those that streams feed."""
    return SeriesList(await store.series.list())


@operation("DELETE", "/v1/series/{name}")
async def drop_series(store: Store, request: SeriesName) -> Done:
    """Drop a series, with the points of all its keys."""
    await store.series.drop(request.name)
    return Done()


@operation("POST", "/v1/series/sweep")
async def sweep_series(store: Store, request: EverySeries) -> Done:
    """Free the points that have expired or were dropped, without waiting for the background job."""
    await store.series.sweep()
    return Done()


@operation("POST", "/v1/series/{name}/points", body="points")
async def append_points(store: Store, request: NewPoints) -> Accepted:
    """Append points. One with the key, time and id of a stored point replaces it."""
    stamp = now_us() if request.written is None else to_us(request.written, "written")

    def check(point: NewPoint) -> points.NewPoint:
        data = checks.as_json(point.data, "data", limits.ITEM_DATA_BYTES)
        point_id = xxh3_64_hexdigest(data) if point.id is None else point.id
        time_us = now_us() if point.time is None else to_us(point.time)
        return checks.name(point.key, "key"), time_us, checks.name(point_id, "id"), stamp, data

    checks.batch(request.points, "points")
    table = await store.series.table(request.name)
    checked = await compute(len(request.points), partial(checks.each, request.points, check))
    last_of_each = {point[:3]: point for point in checked}
    await points.append(store.engine, table, last_of_each.values())
    return Accepted(len(checked))


@operation("GET", "/v1/series/{name}/points")
async def read_points(store: Store, request: PointsRequest) -> Points:
    """Read a key's points with from <= time < to. Name the `stream`, if one feeds it."""
    if request.order not in ("newest", "oldest"):
        raise Invalid(f"order must be 'newest' or 'oldest', not {request.order!r:.60}.")
    start_us = None if request.start is None else to_us(request.start, "from")
    stop_us = None if request.stop is None else to_us(request.stop, "to")
    if start_us is not None and stop_us is not None and start_us > stop_us:
        raise Invalid("`from` is after `to`. To read backwards, use the order 'newest'.")
    key, limit = checks.name(request.key, "key"), checks.page_size(request.limit)
    wanted = points.Range(key, start_us, stop_us, limit, request.order == "newest", request.cursor)
    if request.stream is not None:
        return await store.streams.read_series(request.stream, request.name, wanted)
    return await points.read(store.engine, await store.series.table(request.name), wanted)
