"""A stream's definition, as users write it."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from rillfold import checks, limits
from rillfold.errors import Invalid, TooLarge, suggestion
from rillfold.series.types import DEFAULT_SPAN
from rillfold.stats.types import Grain
from rillfold.times import duration_us

type ColumnType = Literal["boolean", "integer", "float", "text"]


class _Strict(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Metric(_Strict, frozen=True):
    """A total that is kept for every subset of `by`, for each of `every` and for all time."""

    aggregate: str
    field: str | None = None
    by: tuple[str, ...] = ()
    every: tuple[Grain, ...] = ("hour", "day")
    where: dict[str, Any] = {}
    k: int | None = None
    weight: str | None = None


class FeedRule(_Strict, frozen=True):
    """Turns events into feed items. `feed` and `id` are templates such as `user:{user}`."""

    feed: str
    id: str
    data: tuple[str, ...] | None = None
    where: dict[str, Any] = {}


class SeriesRule(_Strict, frozen=True):
    """Turns events into the points of a time series. `key` and `id` are templates."""

    key: str
    id: str | None = None
    data: tuple[str, ...] | None = None
    span: str = DEFAULT_SPAN
    where: dict[str, Any] = {}


class Retention(_Strict, frozen=True):
    """How long to keep each thing, such as `90d`: the log by arrival, the rest by event time."""

    log: str | None = None
    feeds: str | None = None
    minute: str | None = None
    hour: str | None = None
    day: str | None = None
    week: str | None = None
    month: str | None = None
    series: str | None = None

    def lengths_us(self) -> dict[Any, int]:
        return {
            name: duration_us(length, f"retention.{name}")
            for name, length in msgspec.structs.asdict(self).items()
            if length is not None
        }


class ArchiveRule(_Strict, frozen=True):
    """Keeps every event as Parquet, by day, under the stream's name in the place `to`."""

    to: str
    every: str = "1h"
    """How long events wait for others to share a file with."""
    columns: dict[str, ColumnType] = {}
    """The types of some columns. The others' types follow from their values."""

    @property
    def every_us(self) -> int:
        return duration_us(self.every, "archive.every")


class Reading(_Strict, frozen=True):
    """Where events come from, and how they are dated and told apart. Every view depends on it."""

    time: str | None = None
    timezone: str = "UTC"
    time_format: str | None = None
    id: str | None = None
    source: str | None = None
    """An existing topic of JSON events to read, in place of events that are sent."""


_USUAL = Reading()


class Definition(Reading, frozen=True):
    """What a stream's events feed."""

    metrics: dict[str, Metric] = {}
    feeds: tuple[FeedRule, ...] = ()
    retention: Retention = Retention()
    series: dict[str, SeriesRule] = {}
    archive: ArchiveRule | None = None

    @property
    def reading(self) -> Reading:
        """A default that is spelt out is left out, so that it does not make for other views."""
        given = {name: getattr(self, name) for name in Reading.__struct_fields__}
        return Reading(**{name: v for name, v in given.items() if v != getattr(_USUAL, name)})


def parse_definition(source: Any) -> Definition:
    """Checks the shape of a definition. What its fields mean is checked when views are made."""
    document = msgspec.json.decode(checks.as_json(source, "A definition", limits.DEFINITION_BYTES))
    if isinstance(document, dict):
        if isinstance(metrics := document.get("metrics"), dict):
            for name, metric in metrics.items():
                _convert(metric, Metric, f"The metric {checks.label(name, 'metric')!r}")
        if isinstance(series := document.get("series"), dict):
            for name, rule in series.items():
                _convert(rule, SeriesRule, f"The series {checks.label(name, 'series')!r}")
        if isinstance(rules := document.get("feeds"), list):
            for number, rule in enumerate(rules, 1):
                _convert(rule, FeedRule, f"Feed rule {number}")
        _convert(document.get("retention", {}), Retention, "The retention").lengths_us()
        if isinstance(archive := document.get("archive"), str):
            archive = document["archive"] = {"to": archive}
        if archive is not None:
            duration_us(_convert(archive, ArchiveRule, "The archive").every, "archive.every")
    definition = _convert(document, Definition, "The definition")
    if len(definition.metrics) + len(definition.feeds) + len(definition.series) > limits.VIEWS:
        raise TooLarge(f"A stream takes up to {limits.VIEWS} metrics, feed rules and series.")
    return definition


def _convert[Part: Struct](document: Any, kind: type[Part], what: str) -> Part:
    known = kind.__struct_fields__
    for key in document if isinstance(document, Mapping) else ():
        if key not in known:
            hint = suggestion(key, known) or f" It takes: {', '.join(known)}."
            raise Invalid(f"{what} has an unknown key {key!r}.{hint}")
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise Invalid(f"{what} is not valid: {str(error).replace('`$.', '`')}.") from None
