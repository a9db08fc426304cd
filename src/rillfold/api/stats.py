"""`db.stats`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, get_args

import msgspec

from rillfold import checks
from rillfold.api.arguments import names, stamp, wire_time
from rillfold.api.backend import Backend
from rillfold.api.buffer import Buffer
from rillfold.errors import Invalid
from rillfold.operations.stats import Ask, query_metric
from rillfold.operations.streams import Named, get_stream
from rillfold.stats.types import Answer, Grain
from rillfold.streams.samples import Sample, Scalar
from rillfold.streams.scalars import as_text
from rillfold.times import Time

type Tags = Mapping[str, Scalar | None]


class AsyncStats:
    """Queries, and stats that need no definition."""

    def __init__(self, backend: Backend, buffer: Buffer) -> None:
        self._backend, self._buffer = backend, buffer

    async def query(
        self,
        stream: str,
        metric: str | None = None,
        *,
        start: Time | None = None,
        stop: Time | None = None,
        last: str | None = None,
        every: Grain | None = None,
        by: Sequence[str] = (),
        where: Mapping[str, Scalar | Collection[Scalar | None] | None] | None = None,
        fill: bool = False,
        order: str | None = None,
        limit: int | None = None,
        sketches: bool = False,
    ) -> Answer:
        """A metric's rows for `start` <= time < `stop`, for the `last` "24h", or for all time.

        With `every` there is a row for each time bucket, and with `by` one for each combination of
        tags. `where` keeps one tag of a field, or any of several. `fill` adds empty buckets.
        `order="-value", limit=10` ranks the rows. `metric` may be left out if there is only one.
        """
        if every not in (None, *get_args(Grain)):
            raise Invalid(f"`every` is one of {', '.join(get_args(Grain))}, not {every!r:.60}.")
        await self._buffer.flush()
        conditions = _items(where, "where")
        try:
            tags = {field: _texts(wanted) for field, wanted in conditions}
        except ValueError as error:
            raise Invalid(f"In `where`, {error}.") from None
        request = Ask(
            stream=stream,
            metric=await self._only_metric(stream) if metric is None else metric,
            start=None if start is None else str(wire_time(start)),
            stop=None if stop is None else str(wire_time(stop)),
            last=last,
            every=every,
            by=names(() if by is None else by),
            where=tags,
            fill=fill,
            order=order,
            limit=limit,
            sketches=sketches,
        )
        try:  # A folder refuses the arguments that a server would.
            request = msgspec.json.decode(checks.encode(request, "The query"), type=Ask)
        except msgspec.ValidationError as error:
            raise Invalid(f"The query is not valid: {str(error).replace('`$.', '`')}.") from None
        return await self._backend.call(query_metric, request)

    async def count(
        self, name: str, amount: float = 1, *, tags: Tags | None = None, time: Time | None = None
    ) -> None:
        """Adds to the metric `count` of the stream `name`. Buffered: see `flush`."""
        await self._record(name, tags, time, count=amount)

    async def unique(
        self, name: str, value: Scalar, *, tags: Tags | None = None, time: Time | None = None
    ) -> None:
        """Counts a value once in the metric `unique` of the stream `name`. Buffered."""
        await self._record(name, tags, time, unique=value)

    async def observe(
        self, name: str, value: float, *, tags: Tags | None = None, time: Time | None = None
    ) -> None:
        """Adds to `count`, `sum`, `mean`, `min`, `max`, `variance` and `quantiles`. Buffered."""
        if value is None:
            raise Invalid("The value must be a finite number, not None.")
        await self._record(name, tags, time, count=1, value=value)

    async def flush(self) -> None:
        """Makes buffered samples durable. That also happens each second, on close and at exit."""
        await self._buffer.flush()

    async def _record(self, name: str, tags: Tags | None, time: Time | None, **fields: Any) -> None:
        await self._buffer.make_room()
        fields = {field: _plain(value) for field, value in fields.items()}
        plain_tags = {field: _plain(tag) for field, tag in _items(tags, "tags")}
        self._buffer.add(name, Sample(tags=plain_tags, time=stamp(time), **fields))

    async def _only_metric(self, stream: str) -> str:
        metrics = (await self._backend.call(get_stream, Named(stream))).definition.metrics
        if len(metrics) != 1:
            raise Invalid(f"Name a metric of {stream!r}: {', '.join(metrics) or 'it has none'}.")
        return next(iter(metrics))


def _items(given: Mapping[str, Any] | None, what: str) -> Iterable[tuple[str, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise Invalid(f"`{what}` is a dict of fields and their tags, not {given!r:.60}.")
    return given.items() if given else ()


def _texts(wanted: Any) -> list[str]:
    several = isinstance(wanted, Collection) and not isinstance(wanted, str | bytes | Mapping)
    if several and not len(wanted):
        raise ValueError("a list of tags is empty")
    return [as_text(_plain(tag)) or "" for tag in (wanted if several else [wanted])]


def _plain(value: Any) -> Any:
    """UUIDs, enums, numpy's scalars and the like, as JSON would have them."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    return msgspec.json.decode(checks.encode(value, "A sample"))
