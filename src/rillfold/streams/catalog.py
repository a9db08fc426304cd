"""The streams that exist, each as one cell.

There is no compare-and-set here, since not every engine has one. Instead every id is a hash of
what came before, so processes that define the same thing at once write the same cell.
"""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, Self
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from rillfold.engines.contract import Engine, Slice
from rillfold.errors import Invalid, NotFound, Unavailable, Unreadable, suggestion
from rillfold.feeds.layers import Layer
from rillfold.logs.contract import Topic
from rillfold.streams.definition import Definition, FeedRule, Metric, Reading, SeriesRule
from rillfold.streams.digest import Digester
from rillfold.streams.exclusions import Exclusions
from rillfold.streams.series_view import SeriesView
from rillfold.streams.types import StreamInfo
from rillfold.streams.views import FeedView, MetricView, View

SPACE = "streams"
CATALOG_ROW = b"catalog"
_canonical = msgspec.json.Encoder(order="deterministic").encode


class ViewSpec(Struct, frozen=True, omit_defaults=True):
    """All that a view's content depends on. If any of it changes, that is another view."""

    reading: Reading
    metric: Metric | None = None
    rule: FeedRule | None = None
    series: SeriesRule | None = None
    epoch: bytes | None = None

    @property
    def identity(self) -> bytes:
        return _canonical(self)

    def build(self, view_id: bytes) -> View[Any]:
        if self.metric is not None:
            return MetricView(view_id, self.reading, self.metric)
        if self.rule is not None:
            return FeedView(view_id, self.reading, self.rule)
        if self.series is not None:
            return SeriesView(view_id, self.reading, self.series)
        raise Unreadable("This stream has a kind of view from a newer release. Upgrade Rillfold.")


class Lineup(Struct, frozen=True):
    """The ids of the views behind a stream's metrics, feed rules and series."""

    metrics: dict[str, bytes] = {}
    layers: list[bytes] = []
    series: dict[str, bytes] = {}

    def ids(self) -> set[bytes]:
        return {*self.metrics.values(), *self.layers, *self.series.values()}


class Archive(Struct, frozen=True):
    """The ids behind a stream's archive. It is rebuilt in place, so it is in no lineup."""

    shelf: bytes
    """Of the copy of the log that it holds, which lasts as long as its place and its source."""
    view: bytes
    """Of the Parquet files that are made from that."""
    restored: bytes | None = None
    """The stream's `restored` when that view was made."""


class Stream(Struct, frozen=True, dict=True, kw_only=True):
    name: str
    id: bytes
    generation: int
    """Counts the changes under this name, across drops, so that no id comes up twice."""
    partitions: int
    definition: Definition = Definition()
    views: dict[bytes, ViewSpec] = {}
    """Those of both lineups."""
    wanted: Lineup = Lineup()
    serving: Lineup = Lineup()
    targets: dict[bytes, int] = {}
    """The offset in each source that the wanted views must reach before they serve."""
    log_since_us: int | None = None
    """Set once earlier events are known to be in a log that is gone."""
    late: list[bytes] = []
    """The views that were made after that."""
    direct: bool = False
    """Whether the definition follows from calls such as `stats.count`."""
    dropped: bool = False
    letters: bytes | None = None
    """The id that its dead letters are under, if it has a source. Each `Reading` has another."""
    restored: bytes | None = None
    """The id of the backup that it came from."""
    exclusions: Exclusions = Exclusions()
    epoch: bytes | None = None
    """Changes with the exclusions. Each has its own views, and its own marks of what is a copy."""
    archive: Archive | None = None
    former_archives: list[str] = []
    """The places that it has stopped archiving to."""

    @property
    def topic(self) -> Topic:
        return Topic(self.id.hex(), self.partitions, restored=self.restored is not None)

    @property
    def input(self) -> Topic:
        """What is folded: the user's topic, or else the stream's own."""
        source = self.definition.source
        return self.topic if source is None else Topic(source, 0, foreign=True)

    @property
    def starts_row(self) -> bytes:
        """Where each region notes how much its log has dropped, which no other can see."""
        return self.id + b"starts"

    @cached_property
    def fed(self) -> list[bytes]:
        """The views that fold `input`. Those of an earlier source stand still until replaced."""
        source = self.definition.source
        return [view_id for view_id, spec in self.views.items() if spec.reading.source == source]

    @property
    def rebuilding(self) -> bool:
        return self.wanted != self.serving

    @cached_property
    def stamp(self) -> int:
        """Within a generation a drop beats a switch, which beats the definition that led to it."""
        phase = 2 if self.dropped else int(not self.rebuilding)
        # Sets are in another order in each process, and the epoch stands for those.
        content = msgspec.json.encode(replace(self, exclusions=Exclusions()))
        return (self.generation * 4 + phase) << 32 | crc32(content)

    @cached_property
    def keep_us(self) -> dict[Any, int]:
        return self.definition.retention.lengths_us()

    @cached_property
    def digester(self) -> Digester:
        """Checks new events against the definition."""
        return Digester(self.definition.reading, [*map(self.view, sorted(self.wanted.ids()))])

    def outdates(self, earlier: Stream) -> bool:
        """Whether something was taken out of it, and views of `earlier` are gone for that."""
        later = self.id == earlier.id and self.stamp > earlier.stamp and self.epoch is not None
        return later and (self.epoch != earlier.epoch or bool(earlier.views.keys() - self.views))

    def check_writable(self) -> None:
        if (source := self.definition.source) is not None:
            raise Invalid(
                f"The stream {self.name!r} reads the topic {source!r}, and takes no events of its"
                " own. Produce them to that topic."
            )

    def view(self, view_id: bytes) -> View[Any]:
        return _build(view_id, self.views[view_id].identity)

    def foldable(self, view_ids: Iterable[bytes]) -> list[View[Any]]:
        """Leaves out views whose aggregate is registered only in other processes."""
        views = []
        for view_id in view_ids:
            try:
                views.append(self.view(view_id))
            except Invalid:
                continue
        return views

    def layers(self) -> list[Layer]:
        keep_us, shown = self.keep_us.get("feeds"), self.serving.layers
        rules = [view for view in self.foldable(self.views) if isinstance(view, FeedView)]
        return [
            Layer(v.id, v.feed.starts.encode(), v.feed.ends.encode(), keep_us, v.id in shown)
            for v in rules
        ]

    def switched(self) -> Self:
        views = {view_id: self.views[view_id] for view_id in self.wanted.ids()}
        late = [view_id for view_id in self.late if view_id in views]
        return replace(self, views=views, serving=self.wanted, targets={}, late=late)

    def info(self) -> StreamInfo:
        return StreamInfo(self.name, self.definition, self.rebuilding)


class Outdated(Unavailable):
    """An unload or an erasure has replaced the views at hand, and they may have been freed."""


def derive_id(*parts: Any) -> bytes:
    return xxh3_64_digest(_canonical(parts))


class Catalog:
    def __init__(self, engine: Engine) -> None:
        self._rows = engine.rows

    async def latest(self, name: str) -> Stream | None:
        """What is stored under a name, even if it is a dropped stream."""
        [version] = await self._rows.get(SPACE, [(CATALOG_ROW, name.encode())])
        return decode_stream(version[1]) if version else None

    async def get(self, name: str) -> Stream:
        stream = await self.latest(name)
        if stream is None or stream.dropped:
            names = [stream.name for stream in await self.all() if not stream.dropped]
            raise NotFound(f"There is no stream {name!r}.{suggestion(name, names)}")
        return stream

    async def same(self, stream: Stream) -> Stream:
        """The stream as it is now."""
        if (latest := await self.get(stream.name)).id != stream.id:
            raise NotFound(f"The stream {stream.name!r} was dropped.")
        return latest

    async def check_current(self, stream: Stream) -> None:
        latest = await self.latest(stream.name)
        if latest and latest.outdates(stream):
            raise Outdated(f"Events were taken out of {stream.name!r} meanwhile. Try again.")

    async def all(self) -> list[Stream]:
        """By name, dropped streams included."""
        [columns] = await self._rows.read(SPACE, [Slice(CATALOG_ROW)])
        return [decode_stream(value) for _, _, value in columns]

    async def put(self, stream: Stream) -> None:
        cell = (CATALOG_ROW, stream.name.encode(), stream.stamp, msgspec.json.encode(stream), 0)
        await self._rows.write(SPACE, [cell])


@lru_cache(maxsize=16384)
def decode_stream(value: bytes) -> Stream:
    try:
        return msgspec.json.decode(value, type=Stream)
    except msgspec.DecodeError as error:
        raise Unreadable(f"A stream's definition cannot be read: {error}.") from error


@lru_cache(maxsize=16384)
def _build(view_id: bytes, spec: bytes) -> View[Any]:
    return msgspec.json.decode(spec, type=ViewSpec).build(view_id)
