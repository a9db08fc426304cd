"""How one stream of a backup becomes a stream of the target."""

from functools import cached_property

from msgspec.structs import replace

from rillfold.backup.frames import Head, StreamState
from rillfold.engines.contract import Cell
from rillfold.errors import Conflict, Unsupported
from rillfold.logs.contract import Extent, Log
from rillfold.streams.catalog import Stream, decode_stream
from rillfold.streams.copies import scope_of
from rillfold.streams.progress import progress_cells


class Arrival:
    def __init__(self, head: Head, state: StreamState, region: str) -> None:
        self._head, self._state, self._region = head, state, region
        self._old = old = decode_stream(state.stream)
        self._partitions = old.partitions
        self.name, self.dropped = old.name, old.dropped
        self.due = False
        """Whether it is still to be brought in: neither dropped, nor in the target already."""
        self.sealed: list[Extent] = []
        """The sources that the target's own log does not hold."""
        self.warnings: list[str] = []

    @property
    def claim(self) -> Stream:
        """Holds the name while the data is written. It looks dropped, so if the restore is
        abandoned, a new stream of that name gets ids of its own."""
        old = self._old
        ended = Stream(name=old.name, id=old.id, generation=old.generation, partitions=0)
        return replace(ended, dropped=True, restored=self._head.id)

    async def check(self, present: Stream | None, log: Log | None) -> None:
        """Raises unless the target can take the stream. `present` is what it has by that name."""
        if present and present.restored != self._head.id:
            raise Conflict(
                f"This store {'has had' if present.dropped else 'has'} a stream {self.name!r} of"
                " its own, whose totals would mix with the backup's. Restore into a new store."
            )
        if self.dropped or (present and not present.dropped):
            return
        if log is None:
            raise Unsupported(
                f"The backup has the stream {self.name!r}, and streams need a log."
                " Give this store one: --log kafka://HOST:PORT."
            )
        # With a multiple, each old share of a batch splits into new ones, so a retry still fits.
        if self._head.local_log and log.partitions % self._partitions == 0:
            self._partitions = log.partitions
        [extents] = await log.extents([self._old.topic._replace(partitions=self._partitions)])
        held = {extent.source: extent for extent in extents if extent.end}
        ends = {source.id: source.end for source in self._state.sources}
        known = {extent.source: extent.end for extent in extents if extent.source in ends}
        if (held and ends and not known) or any(end < ends[id] for id, end in known.items()):
            raise Conflict(
                f"This log already has other events for {self.name!r} than the backup's, from"
                " another store with a stream of that name. Give this store a log of its own."
            )
        if held:
            self._partitions = self._old.partitions
            self.warnings.append(
                f"{self.name!r} goes on in the log that it had, and counts what came after the"
                " backup too. Stop using the store that it came from."
            )
        self.sealed = [
            Extent(-1 - age, source.id, source.start, source.end)
            for age, source in enumerate(self._state.sources)
            if source.id not in held or held[source.id].start > source.start
        ]
        if self._stranded:
            self.warnings.append(
                f"{self.name!r} was being rebuilt from a log that is not in the backup."
                " Its new views lack those events, and say so in `complete_from`."
            )
        self.due = True

    @cached_property
    def stream(self) -> Stream:
        old, carried = self._old, {source.id for source in self._state.sources}
        return replace(
            old,
            generation=old.generation + 1,
            partitions=self._partitions,
            restored=self._head.id,
            targets={source: end for source, end in old.targets.items() if source in carried},
            log_since_us=self._head.began_us if self._stranded else old.log_since_us,
            late=sorted({*old.late, *self._stranded}),
        )

    def progress_cells(self) -> list[Cell]:
        """Every source now belongs to this region, so no rebuild waits for another to fold it."""
        return [
            cell
            for view_id, made in self._state.progress.items()
            for source in {*made.positions, *(source.id for source in self._state.sources)}
            for cell in progress_cells(
                view_id, source, made.at(source)._replace(region=self._region), made.gap_before_us
            )
        ]

    def scopes(self) -> dict[bytes, bytes]:
        """Where the marks of idempotency keys and event ids were, and where they go."""
        stream_id = self._old.id
        templates = {None, *(spec.reading.id for spec in self._old.views.values())}
        return {
            scope_of(stream_id, self._head.region, ids): scope_of(stream_id, self._region, ids)
            for ids in templates
        }

    @cached_property
    def _stranded(self) -> list[bytes]:
        """The views of a rebuild that had yet to fold a source which is not in the file."""
        old, carried = self._old, {source.id for source in self._state.sources}
        return [
            view_id
            for view_id in old.wanted.ids() - old.serving.ids()
            if any(
                source not in carried and self._state.progress[view_id].at(source).offset < end
                for source, end in old.targets.items()
            )
        ]
