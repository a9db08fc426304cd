"""An open store: the one place that picks an engine and a log, and puts the features on them."""

import asyncio
import re
import tempfile
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

from rillfold.cold.locations import open_place
from rillfold.concurrency import repeat, require_loop
from rillfold.engines.contract import Engine
from rillfold.engines.sqlite import open_sqlite
from rillfold.errors import Invalid, Unavailable, Unsupported
from rillfold.feeds.service import Feeds
from rillfold.flags.journal import Journal
from rillfold.logs.contract import Log
from rillfold.logs.kafka import open_kafka_log
from rillfold.logs.routed import RoutedLog
from rillfold.logs.sqlite import open_sqlite_log
from rillfold.operations import dependencies
from rillfold.operations.degrading import Degrader
from rillfold.operations.identity import identify
from rillfold.records.ids import check_node
from rillfold.records.service import Records
from rillfold.records.types import Collection as RecordCollection
from rillfold.search.contract import Index
from rillfold.search.notices import Notices
from rillfold.search.places import is_opensearch, open_index
from rillfold.series.catalog import Catalog as SeriesCatalog
from rillfold.social.notifications import Notifications
from rillfold.social.reactions import Reactions
from rillfold.values.service import Values
lazy from rillfold.cluster import Cluster
lazy from rillfold.cold.prefixed import Prefixed
lazy from rillfold.cold.service import Cold
lazy from rillfold.cold.sites import Spelling
lazy from rillfold.engines.cassandra import open_cassandra
lazy from rillfold.engines.farm import open_farm
lazy from rillfold.search.service import Search
lazy from rillfold.streams.service import Streams

MEMORY = ":memory:"
FOLD_PAUSE_S = 0.05
"""Lets events gather, so that a busy stream is folded in runs rather than one by one."""
SWEEP_PAUSE_S = 60.0
INDEX_FOLDER = "rillfold-data"
"""Where the search index is by default, if the store has no folder of its own."""


class Job(NamedTuple):
    """Upkeep that one process of a deployment should repeat. It is safe if several do."""

    name: str
    run: Callable[[], Awaitable[object]]
    pause_s: float
    feature: str | None = None
    """Whose switch pauses it, if that is not its own name."""


class Store:
    def __init__(
        self,
        engine: Engine,
        log: Log | None,
        resources: AsyncExitStack,
        node_id: int | None = None,
        index_place: str = MEMORY,
    ) -> None:
        self.engine, self.log, self._resources = engine, log, resources
        self.journal = Journal(engine)
        self.features = Degrader(self.journal.mirror)
        self.feeds = Feeds(engine, self._catch_up_layers, lambda: self.cluster)
        self.reactions, self.notifications = Reactions(engine), Notifications(engine, self.feeds)
        self.records = Records(engine, node_id)
        self._index_place, self._notices = index_place, Notices(log) if log else None
        self.records.listeners.append(self._announce)
        self.values = Values(engine, lambda: identify(engine))
        self.jobs = [Job("retention", self._sweep, SWEEP_PAUSE_S, "streams")] if log else []
        self.jobs.append(Job("series", SeriesCatalog(engine).sweep, SWEEP_PAUSE_S))
        self._tasks: list[asyncio.Task[None]] = []
        self._starts_jobs = False
        self._open_cold: Callable[[], Cold] | None = None
        self.archive_places: list[str] | None = None
        """Where a stream may be told to archive. None allows anywhere, and is not for servers."""

    @classmethod
    async def open(
        cls,
        location: str,
        log_location: str | None = None,
        node_id: int | None = None,
        index_place: str | None = None,
    ) -> Self:
        check_node(node_id)
        index_place = index_place or (INDEX_FOLDER if scheme_of(location) else location)
        if index_place != MEMORY and not is_opensearch(index_place):
            index_place = absolute(index_place)
        async with AsyncExitStack() as resources:
            engine, log = await _open_engine(location, resources)
            needs = dependencies.of_engine(engine)
            if log_location:
                shared = open_kafka_log(log_location, await identify(engine))
                resources.push_async_callback(shared.close)
                needs += [] if log else [dependencies.of_log(log_location)]
                # A folder's streams stay in its own log, so that they open with or without Kafka.
                log = RoutedLog(log, shared) if log else shared
            store = cls(engine, log, resources.pop_all(), node_id, index_place)
        try:
            await store._watch(needs)
        except BaseException:
            await store.close()
            raise
        return store

    @cached_property
    def streams(self) -> Streams:
        """Loaded on first use, since it brings numpy with it."""
        if self.log is None:
            raise Unsupported(
                "Streams and stats need a log that every server shares."
                " Give this store one: --log kafka://HOST:PORT."
            )
        if self._starts_jobs:
            self.start_folding()
        self._needs("retention")
        place = partial(open_place, cold=lambda prefix: Prefixed(self.cold, prefix))
        return Streams(self.engine, self.log, self.feeds, place)

    def use_sites(self, sites: Spelling | None, scrub_mb_per_s: float | None) -> None:
        if sites:
            self._open_cold = lambda: Cold(sites, scrub_mb_per_s)
            self.jobs.append(Job("scrub", lambda: self.cold.upkeep.tend(), 0.1, "cold"))

    @cached_property
    def cold(self) -> Cold:
        if self._open_cold is None:
            raise Unsupported(
                "Cold storage needs three sites. Give this store them: --sites A,B,C."
            )
        cold = self._open_cold()
        probe = partial(cold.sites.survey, "probe")
        self.features.depend_on(dependencies.Dependency("sites", [probe], lambda f, _: f == "cold"))
        self._needs("scrub")
        return cold

    @cached_property
    def search(self) -> Search:
        if self.log is None or self._notices is None:
            raise Unsupported(
                "Search needs a log that every server shares."
                " Give this store one: --log kafka://HOST:PORT."
            )
        if self._starts_jobs:
            self.start_indexing()
        identity = partial(identify, self.engine)
        return Search(self.engine, self.records, self.log, self._notices, identity, self._index)

    @cached_property
    def series(self) -> SeriesCatalog:
        self._needs("series")
        return SeriesCatalog(self.engine)

    @cached_property
    def cluster(self) -> Cluster:
        """A cluster of one, unless a server has put its own member here."""
        cluster = Cluster()
        self._resources.push_async_callback(cluster.close)
        return cluster

    def start_folding(self) -> None:
        """Keeps views up to date in the background, in every process that calls this."""
        if self.log:
            self.start(
                Job("Folding", lambda: self.streams.background.fold_some(), FOLD_PAUSE_S, "streams")
            )

    def start_indexing(self) -> None:
        """Keeps this process's search index up to date in the background."""
        if self.log:
            self.start(Job("Indexing", lambda: self.search.follow_some(), 0, "search"))

    def start(self, job: Job) -> None:
        self._tasks.append(asyncio.create_task(self.repeat(job)))

    async def repeat(self, job: Job) -> None:
        """Runs a job for ever, except while its feature is switched off or to read-only."""

        async def run() -> None:
            await self.features.until_on(job.feature or job.name)
            await job.run()

        await repeat(job.name, run, job.pause_s)

    def start_when_needed(self) -> None:
        """For a store inside an application, which runs only the jobs of the features it uses."""
        self._starts_jobs = True

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.features.close()
        await self.journal.mirror.close()
        await self.feeds.hub.close()
        if self._notices:
            await self._notices.close()
        await self._resources.aclose()

    async def _watch(self, needs: list[dependencies.Dependency]) -> None:
        with suppress(Unavailable):  # Every feature is on until the switches can be read.
            await self.journal.mirror.refresh()
        self.journal.mirror.follow()
        for dependency in needs:
            self.features.depend_on(dependency)

    def _announce(self, collection: RecordCollection, ids: list[str]) -> None:
        if self._notices and collection.search:
            self._notices.add(collection.name, ids)

    async def _index(self) -> Index:
        place, durable = self._index_place, self._index_place != MEMORY
        if not durable:
            place = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="rillfold-"))
        index = await open_index(place, durable=durable)
        self._resources.push_async_callback(index.close)
        if is_opensearch(place):
            self.features.depend_on(dependencies.of_index(index))
        return index

    def _needs(self, name: str) -> None:
        for job in self.jobs:
            if self._starts_jobs and job.name == name:
                self.start(job)

    async def _sweep(self) -> None:
        await self.streams.sweep()

    async def _catch_up_layers(self, owners: Collection[str]) -> bool:
        require_loop()
        return bool(self.log and self.log.local and await self.streams.catch_up_layers(owners))


def scheme_of(location: str) -> str | None:
    """The scheme of a store's URL, or None for a folder."""
    match = re.match(r"([a-z][a-z0-9+]+):/", location, re.IGNORECASE)
    return match[1].lower() if match else None


async def _open_engine(location: str, resources: AsyncExitStack) -> tuple[Engine, Log | None]:
    """The engine, and its own log if it has one."""
    log = None
    if (scheme := scheme_of(location)) in ("redis", "rediss"):
        engine: Engine = await open_farm(location)
    elif scheme == "cassandra":
        engine = await open_cassandra(location)
    elif scheme is None:
        durable = location != MEMORY
        if not durable:
            location = resources.enter_context(tempfile.TemporaryDirectory(prefix="rillfold-"))
        folder = _make_folder(location)
        log = await open_sqlite_log(folder, durable=durable)
        resources.push_async_callback(log.close)
        engine = await open_sqlite(folder, durable=durable)
    else:
        raise Invalid(
            f"A store to open here is a folder, {MEMORY}, redis:// or cassandra://, not {scheme}://."
        )
    resources.push_async_callback(engine.close)
    return engine, log


def absolute(place: str) -> str:
    """The same store or index, named so that the current folder does not matter."""
    if place == MEMORY or scheme_of(place):
        return place
    return str(Path(place).expanduser().absolute())


def _make_folder(location: str) -> Path:
    folder = Path(absolute(location))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise Invalid(f"{folder} cannot be a store's folder: {why}.") from error
    return folder
