"""How one stream of a backup becomes a stream of the target."""

from functools import cached_property

from msgspec.structs import replace

from rillfold.backup.frames import Head, StreamState
from rillfold.engines.contract import Cell
from rillfold.errors import Conflict, RillfoldError, Unsupported
from rillfold.logs.contract import Extent, Log
from rillfold.streams.catalog import Stream, decode_stream
from rillfold.streams.copies import scope_of
from rillfold.streams.progress import progress_cells


class Arrival:
    def __init__(self, head: Head, state: StreamState, region: str) -> None:
        self._head, self._state, self._region = head, state, region
        self._old = old = decode_stream(state.stream)
        self._partitions = old.partitions
        self._reachable = {source.id for source in state.sources}
        self.name, self.dropped = old.name, old.dropped
        self.due = False
        """Whether it is still to be brought in: neither dropped, nor in the target already."""
        self.sealed: list[Extent] = []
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
        if self._old.input.foreign:
            await self._find_topic(log)
        if log.partitions % self._partitions == 0:
            # Each old share of a batch splits into new ones, so a retry meets its own keys.
            self._partitions = log.partitions
        sources = enumerate(self._state.sources)
        self.sealed = [Extent(-1 - age, s.id, s.start, s.end) for age, s in sources]
        if self._stranded:
            self.warnings.append(
                f"{self.name!r} was being rebuilt from a log that is not in the backup."
                " Its new views lack those events, and say so in `complete_from`."
            )
        if archive := self._old.definition.archive:
            self.warnings.append(
                f"{self.name!r} goes on archiving to {archive.to}. If the store that the backup"
                " came from still runs, give one of them another place."
            )
        self.due = True

    @cached_property
    def stream(self) -> Stream:
        old, reachable = self._old, self._reachable
        return replace(
            old,
            generation=old.generation + 1,
            partitions=self._partitions,
            restored=self._head.id,
            targets={source: end for source, end in old.targets.items() if source in reachable},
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
        old = self._old
        owners = {old.id, old.epoch, *(spec.epoch for spec in old.views.values())}
        templates = {None, *(spec.reading.id for spec in old.views.values())}
        return {
            scope_of(owner, self._head.region, ids): scope_of(owner, self._region, ids)
            for owner in filter(None, owners)
            for ids in templates
        }

    async def _find_topic(self, log: Log) -> None:
        """A user's topic stays where it is, and the stream reads on from its progress."""
        old = self._old
        try:
            [extents] = await log.extents([old.input])
        except RillfoldError as error:
            self._reachable.update(old.targets)
            self.warnings.append(f"{self.name!r} stands still until its topic is there. {error}")
            return
        self._reachable.update(extent.source for extent in extents)
        read = {source for view_id in old.fed for source in self._state.progress[view_id].positions}
        if read and not read & self._reachable:
            self.warnings.append(
                f"The topic {old.input.name!r} is not the one that {self.name!r} had been reading,"
                " so all of its events will be added to the restored totals."
            )

    @cached_property
    def _stranded(self) -> list[bytes]:
        """The views of a rebuild that had yet to fold a source which is out of reach."""
        old, reachable = self._old, self._reachable
        return [
            view_id
            for view_id in old.wanted.ids() - old.serving.ids()
            if any(
                source not in reachable and self._state.progress[view_id].at(source).offset < end
                for source, end in old.targets.items()
            )
        ]
