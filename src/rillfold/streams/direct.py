"""Stats with no definition: the stream and its metrics follow from what is recorded.

A new tag or kind of sample widens the definition, which rebuilds its metrics from the log like any
other change. The kinds and tags seen are a set that only grows, so racing writers end up agreeing.
"""

from collections.abc import Sequence
from functools import partial

from rillfold import checks, limits
from rillfold.concurrency import compute
from rillfold.engines.contract import Cell, Slice
from rillfold.errors import Conflict, TooLarge
from rillfold.streams.catalog import SPACE, Stream
from rillfold.streams.definition import Definition, Metric
from rillfold.streams.samples import Sample
from rillfold.streams.service import Streams

METRICS = {
    "@count": {"count": "sum"},
    "@unique": {"unique": "unique"},
    "@value": {name: name for name in ("sum", "mean", "min", "max", "variance", "quantiles")},
}
"""For each field that a sample may have, the metrics that read it, with their aggregates."""


async def record(streams: Streams, name: str, samples: Sequence[Sample], key: bytes | None) -> int:
    if not samples:
        return 0
    events = await compute(len(samples), partial(checks.each, samples, Sample.as_event))
    stream = await _widened(streams, name, {field for e in events for field in e} - {"@time"})
    body = checks.as_json_lines(events)
    return await streams.send(stream, body, "application/x-ndjson", key)


async def _widened(streams: Streams, name: str, fields: set[str]) -> Stream:
    stream = await streams.get_or_blank(name)
    if fields <= _fields(stream.definition):
        return stream
    if stream.wanted.ids() and not stream.direct:
        raise Conflict(
            f"The stream {name!r} has a definition of its own, which does not read"
            f" {min(fields - _fields(stream.definition))!r}. Send it events instead."
        )
    rows, key = streams.engine.rows, stream.id + b"direct"
    _definition(fields | _fields(stream.definition))
    cells: list[Cell] = [(key, field.encode(), 0, b"", 0) for field in fields]
    await rows.write(SPACE, cells)
    while True:
        [columns] = await rows.read(SPACE, [Slice(key)])
        fields |= {column.decode() for column, _, _ in columns}
        stream = await streams.get_or_blank(name)
        if fields <= _fields(stream.definition):
            return stream
        await streams.define(name, _definition(fields), direct=True)


def _fields(definition: Definition) -> set[str]:
    return {f for metric in definition.metrics.values() for f in (metric.field, *metric.by) if f}


def _definition(fields: set[str]) -> Definition:
    tags = tuple(sorted(fields - METRICS.keys()))
    if len(tags) > limits.BY_FIELDS:
        raise TooLarge(f"One stat takes up to {limits.BY_FIELDS} tag names, not {list(tags)}.")
    metrics = {
        metric: Metric(aggregate, field, by=tags)
        for field in sorted(fields & METRICS.keys())
        for metric, aggregate in METRICS[field].items()
    }
    return Definition(time="@time", time_format="epoch_us", metrics=metrics)
