"""`rillfold.open_async`."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Generator, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from rillfold.api.backend import Options, connect
from rillfold.api.buffer import Buffer
from rillfold.api.cluster import AsyncCluster
from rillfold.api.cold import AsyncCold
from rillfold.api.feeds import AsyncFeeds
from rillfold.api.flags import AsyncFeatures, AsyncFlags
from rillfold.api.notifications import AsyncNotifications
from rillfold.api.reactions import AsyncReactions
from rillfold.api.records import AsyncRecords
from rillfold.api.series import AsyncSeries
from rillfold.api.settings import Settings
from rillfold.api.stats import AsyncStats
from rillfold.api.streams import AsyncStreams
from rillfold.api.transactions import RETRY_S, AsyncTransaction, pauses
from rillfold.api.values import AsyncValues
from rillfold.backup.types import Backup, Progress
from rillfold.errors import Invalid
from rillfold.operations.store import absolute
lazy from rillfold.cold.sites import spell
lazy from rillfold.operations.backup import back_up, restore

type _Place = str | os.PathLike[str]


class AsyncDatabase:
    """Rillfold for async code. Await it or enter it, then use it on that event loop."""

    feeds: AsyncFeeds
    reactions: AsyncReactions
    notifications: AsyncNotifications
    streams: AsyncStreams
    stats: AsyncStats
    values: AsyncValues
    series: AsyncSeries
    records: AsyncRecords
    flags: AsyncFlags
    features: AsyncFeatures
    cold: AsyncCold
    cluster: AsyncCluster

    def __init__(self, options: Options) -> None:
        self.options = options
        self._is_open = False

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not self._is_open:
            self.backend = backend = await connect(self.options)
            self.buffer = Buffer(backend, self.options)
            self.feeds = AsyncFeeds(backend)
            self.reactions = AsyncReactions(backend)
            self.notifications = AsyncNotifications(backend)
            self.streams = AsyncStreams(backend)
            self.stats = AsyncStats(backend, self.buffer)
            self.values = AsyncValues(backend)
            self.series = AsyncSeries(backend)
            self.records = AsyncRecords(backend)
            self.flags = AsyncFlags(backend)
            self.features = AsyncFeatures(backend)
            self.cold = AsyncCold(backend)
            self.cluster = AsyncCluster(backend)
            self._is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def transact[Result](
        self,
        group: str | int,
        function: Callable[[AsyncTransaction], Awaitable[Result]],
        *,
        retry_s: float = RETRY_S,
    ) -> Result:
        """Calls `function` with a transaction on a group, commits it and returns its result.

        If what it read has changed meanwhile, it is called again, for up to `retry_s`. So it must
        have no other effects. If it raises, nothing is written.
        """
        waits = pauses(group, retry_s)
        while True:
            await asyncio.sleep(next(waits))
            transaction = await AsyncTransaction._begin(self.records, group)
            result = await function(transaction)
            if await transaction._commit():
                return result

    async def backup(
        self, path: str | os.PathLike[str], *, progress: Progress | None = None
    ) -> Backup:
        """Writes all data to a file that any engine restores. The store can go on taking writes.

        The file appears whole or not at all. `progress` is called with the share that is done and
        the number of items so far. The path `cold://NAME` is a blob of cold storage.
        """
        await self.buffer.flush()
        backend = self.backend
        return await back_up(backend.store, Path(path), progress or _ignore, backend.retrying)

    async def restore(
        self, path: str | os.PathLike[str], *, progress: Progress | None = None
    ) -> Backup:
        """Brings in a backup's data, unless the file is damaged or this store cannot hold it.

        A restore that was cut short can be run again. `progress` is as for `backup`.
        """
        backend = self.backend
        return await restore(backend.store, Path(path), progress or _ignore, backend.retrying)

    async def close(self) -> None:
        """Flushes buffered stats, and lets go of the store."""
        if self._is_open:
            self._is_open = False
            try:
                await self.buffer.close()
            finally:
                await self.flags.close()
                await self.backend.close()


def _ignore(share: float, items: int) -> None:
    pass


def open_async(
    store: str | os.PathLike[str] | None = None,
    *,
    log: str | None = None,
    search: str | os.PathLike[str] | None = None,
    sites: str | Sequence[_Place | Sequence[_Place]] | None = None,
    api_key: str | None = None,
    retry_s: float = 10.0,
    timeout_s: float = 30.0,
    background: bool = True,
) -> AsyncDatabase:
    """Opens a store: a folder, ":memory:", or a `redis://`, `cassandra://` or `http://` URL.

    `search` is where the search index is: a folder, or an OpenSearch's URL. `sites` are the three
    of cold storage. They, `store`, `log` and `api_key` default to `RILLFOLD_*` variables, then to
    `rillfold.toml`.
    A call that finds the store unavailable is retried for `retry_s`, and takes effect once.
    A server gets `timeout_s` to answer. Without `background`, this process folds events only when
    it needs to, and leaves retention to others.
    """
    if retry_s < 0 or timeout_s <= 0:
        raise Invalid("retry_s cannot be negative, and timeout_s must be positive.")
    location = None if store is None else os.fspath(store)
    index = None if search is None else os.fspath(search)
    settings = Settings.gather(store=location, log=log, search=index, api_key=api_key)
    # The store is opened again after a fork and at exit, perhaps from another folder.
    index = settings.search and absolute(settings.search)
    settings = replace(settings, store=absolute(settings.store), search=index)
    if spelling := settings.sites if sites is None else sites:
        settings = replace(settings, sites=[[*map(absolute, site)] for site in spell(spelling)])
    return AsyncDatabase(Options(settings, retry_s, timeout_s, background))
