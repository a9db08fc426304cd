"""Working out what a new definition changes."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rillfold.errors import Conflict, Invalid
from rillfold.logs.contract import Extent
from rillfold.stats.calendar import GRAINS
from rillfold.streams.catalog import Archive, Lineup, Stream, ViewSpec, derive_id
from rillfold.streams.definition import Definition
from rillfold.streams.digest import Digester
from rillfold.streams.exclusions import Exclusions
from rillfold.streams.progress import Progress
from rillfold.streams.sources import check_source
from rillfold.times import now_us


class History(NamedTuple):
    """What the log holds, and what the stream's present views have folded."""

    extents: Sequence[Extent]
    progress: Sequence[Progress]
    region: str
    shelved: Collection[bytes] = ()
    """The sources of which the archive has all that the log has dropped."""
    dropped_elsewhere: Mapping[bytes, int] = {}
    """Where the sources of other regions start, if not at 0."""

    def elsewhere(self) -> set[bytes]:
        """The sources that only other regions can read."""
        positions = (item for made in self.progress for item in made.positions.items())
        found = {source for source, position in positions if position.region != self.region}
        return found.difference(extent.source for extent in self.extents)

    def dropped(self) -> dict[bytes, int]:
        """Where each source starts that has dropped records."""
        return {**self.dropped_elsewhere, **{e.source: e.start for e in self.extents if e.start}}

    def targets(self) -> dict[bytes, int]:
        """Where new views must get to, in this region's log and in every other region's."""
        targets = {extent.source: extent.end for extent in self.extents if extent.end}
        for made in self.progress:
            for source, position in made.positions.items():
                if position.region != self.region:
                    targets[source] = max(position.offset, targets.get(source, 0))
        return targets

    def is_trimmed(self) -> bool:
        return any(source not in self.shelved for source in self.dropped())

    def has_lost_log(self) -> bool:
        sources = {extent.source for extent in self.extents}
        return any(
            source not in sources and position.region == self.region
            for made in self.progress
            for source, position in made.positions.items()
        )


def blank(name: str, previous: Stream | None, partitions: int) -> Stream:
    """A stream with no views, to follow whatever was dropped under its name."""
    generation = previous.generation if previous else 0
    stream_id = derive_id(name, generation, partitions)
    return Stream(name=name, id=stream_id, generation=generation, partitions=partitions)


def revise(stream: Stream, definition: Definition, history: History, *, force: bool) -> Stream:
    """The next generation of a stream. Views that did not change keep their ids."""
    generation, reading = stream.generation + 1, definition.reading
    known = {spec.identity: view_id for view_id, spec in stream.views.items()}
    views = {view_id: stream.views[view_id] for view_id in stream.serving.ids()}

    def place(spec: ViewSpec, what: str) -> bytes:
        spec = replace(spec, epoch=stream.epoch)
        view_id = known.get(spec.identity) or derive_id(stream.id, generation, spec)
        try:
            spec.build(view_id)
        except Invalid as error:
            raise type(error)(f"{what}: {error}") from None
        views[view_id] = spec
        return view_id

    Digester(reading, [])
    check_source(definition)
    metrics = {}
    for name, metric in definition.metrics.items():
        every = tuple(grain for grain in GRAINS if grain in metric.every)
        metrics[name] = place(ViewSpec(reading, replace(metric, every=every)), f"Metric {name!r}")
    rules = enumerate(definition.feeds, 1)
    layers = {place(ViewSpec(reading, rule=rule), f"Feed rule {n}") for n, rule in rules}
    series = {
        name: place(ViewSpec(reading, series=rule), f"Series {name!r}")
        for name, rule in definition.series.items()
    }
    wanted = Lineup(metrics, sorted(layers), series)

    log_since_us = stream.log_since_us or (now_us() if history.has_lost_log() else None)
    archive, former = _revise_archive(stream, definition)
    if stream.archive and stream.archive.shelf != (archive and archive.shelf):
        history = history._replace(shelved=())
        if not force and history.is_trimmed():
            raise Conflict(
                f"The archive of {stream.name!r} has events that its log no longer holds, and no"
                " view could be rebuilt without them. Keep it where it is, or force the change."
            )
    if not force and (log_since_us or history.is_trimmed()):
        _refuse_losses(stream, wanted)
    new = sorted(views.keys() - stream.views.keys())
    letters = stream.letters
    if reading != stream.definition.reading:
        letters = None if reading.source is None else derive_id(stream.id, generation)
    revised = replace(
        stream,
        generation=generation,
        definition=definition,
        views=views,
        wanted=wanted,
        letters=letters,
        archive=archive,
        former_archives=former,
        targets=history.targets(),
        log_since_us=log_since_us,
        late=stream.late + new if log_since_us else [],
    )
    ready = not revised.targets or wanted.ids() <= stream.serving.ids()
    return revised.switched() if ready else revised


def exclude(stream: Stream, exclusions: Exclusions, history: History) -> Stream:
    """The stream in a new epoch. It skips a generation, to beat a definition that races it."""
    epoch = derive_id(stream.id, stream.generation, exclusions)
    view = derive_id(epoch, "archive")
    renewed = replace(
        stream,
        generation=stream.generation + 1,
        exclusions=exclusions,
        epoch=epoch,
        letters=stream.letters and derive_id(epoch, "letters"),
        archive=stream.archive and Archive(stream.archive.shelf, view, stream.restored),
    )
    return revise(renewed, stream.definition, history, force=True)


def _revise_archive(stream: Stream, definition: Definition) -> tuple[Archive | None, list[str]]:
    """The ids of the archive, and the places that are then former ones."""
    before, archive = stream.definition, stream.archive
    old, new = before.archive, definition.archive
    places = {*stream.former_archives, old.to} if old else set(stream.former_archives)
    if new is None:
        return None, sorted(places)
    view = derive_id(stream.id, stream.generation, definition.reading, new)
    if not (archive and old and (old.to, before.source) == (new.to, definition.source)):
        archive = Archive(derive_id(view), view, stream.restored)
    elif (old.columns, before.reading) != (new.columns, definition.reading):
        archive = Archive(archive.shelf, view, stream.restored)
    return archive, sorted(places - {new.to})


def _refuse_losses(stream: Stream, wanted: Lineup) -> None:
    kept = wanted.ids()
    lost = [
        f"the metric {n!r}" for n, view_id in stream.wanted.metrics.items() if view_id not in kept
    ]
    lost += [f"the series {n!r}" for n, view in stream.wanted.series.items() if view not in kept]
    lost += ["a feed rule"] * (not kept.issuperset(stream.wanted.layers))
    if lost:
        raise Conflict(
            f"This would lose the history of {', '.join(lost)}: the log of {stream.name!r} no"
            " longer holds every event to rebuild from. Add a view under a new name instead,"
            " or force the change."
        )
