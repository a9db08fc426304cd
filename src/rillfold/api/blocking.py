"""`rillfold.open`: the async API's methods, blocking. Any number of threads may share it."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Self

from rillfold.api.blocking_cold import Cold
from rillfold.api.blocking_flags import Features, Flags
from rillfold.api.blocking_social import Notifications, Reactions
from rillfold.api.bridge import Blocking, Bridge, blocking, eager, iterating, watching
from rillfold.api.cluster import AsyncCluster
from rillfold.api.database import AsyncDatabase, open_async
from rillfold.api.feeds import AsyncFeeds
from rillfold.api.records import AsyncRecords
from rillfold.api.series import AsyncSeries
from rillfold.api.stats import AsyncStats
from rillfold.api.streams import AsyncStreams
from rillfold.api.transactions import RETRY_S, AsyncTransaction, pauses
from rillfold.api.values import AsyncValues


class Feeds(Blocking[AsyncFeeds]):
    """Feeds and follows."""

    part = "feeds"
    add = blocking(AsyncFeeds.add)
    add_many = blocking(AsyncFeeds.add_many)
    remove = blocking(AsyncFeeds.remove)
    remove_many = blocking(AsyncFeeds.remove_many)
    edit = blocking(AsyncFeeds.edit)
    edit_many = blocking(AsyncFeeds.edit_many)
    get = eager(AsyncFeeds.get)
    get_many = blocking(AsyncFeeds.get_many)
    read = eager(AsyncFeeds.read)
    grouped = eager(AsyncFeeds.grouped)
    ranked = eager(AsyncFeeds.ranked)
    watch = watching(AsyncFeeds.watch)
    follow = blocking(AsyncFeeds.follow)
    follow_many = blocking(AsyncFeeds.follow_many)
    unfollow = blocking(AsyncFeeds.unfollow)
    unfollow_many = blocking(AsyncFeeds.unfollow_many)
    follows = eager(AsyncFeeds.follows)
    following = eager(AsyncFeeds.following)
    followers = eager(AsyncFeeds.followers)
    mute = blocking(AsyncFeeds.mute)
    unmute = blocking(AsyncFeeds.unmute)
    block = blocking(AsyncFeeds.block)
    unblock = blocking(AsyncFeeds.unblock)
    erase = blocking(AsyncFeeds.erase)
    controls = eager(AsyncFeeds.controls)


class Streams(Blocking[AsyncStreams]):
    """Streams of events, and their definitions."""

    part = "streams"
    define = blocking(AsyncStreams.define)
    send = blocking(AsyncStreams.send)
    load = blocking(AsyncStreams.load)
    loads = blocking(AsyncStreams.loads)
    unload = blocking(AsyncStreams.unload)
    erase = blocking(AsyncStreams.erase)
    usage = blocking(AsyncStreams.usage)
    wait = blocking(AsyncStreams.wait)
    dead_letters = blocking(AsyncStreams.dead_letters)
    get = blocking(AsyncStreams.get)
    list = blocking(AsyncStreams.list)
    drop = blocking(AsyncStreams.drop)
    sweep = blocking(AsyncStreams.sweep)


class Stats(Blocking[AsyncStats]):
    """Queries, and stats that need no definition."""

    part = "stats"
    query = blocking(AsyncStats.query)
    count = eager(AsyncStats.count)
    unique = eager(AsyncStats.unique)
    observe = eager(AsyncStats.observe)
    flush = blocking(AsyncStats.flush)


class Values(Blocking[AsyncValues]):
    """Counters, sets, registers, flags, clocks and maps, by key."""

    part = "values"
    get = blocking(AsyncValues.get)
    describe = blocking(AsyncValues.describe)
    increment = blocking(AsyncValues.increment)
    add = blocking(AsyncValues.add)
    remove = blocking(AsyncValues.remove)
    set = blocking(AsyncValues.set)
    enable = blocking(AsyncValues.enable)
    disable = blocking(AsyncValues.disable)
    tick = blocking(AsyncValues.tick)
    clear = blocking(AsyncValues.clear)
    fetch = blocking(AsyncValues.fetch)
    merge = blocking(AsyncValues.merge)


class Series(Blocking[AsyncSeries]):
    """Time series."""

    part = "series"
    define = blocking(AsyncSeries.define)
    append = blocking(AsyncSeries.append)
    append_many = blocking(AsyncSeries.append_many)
    read = blocking(AsyncSeries.read)
    iterate = iterating(AsyncSeries.iterate)
    list = blocking(AsyncSeries.list)
    drop = blocking(AsyncSeries.drop)
    sweep = blocking(AsyncSeries.sweep)


class Records(Blocking[AsyncRecords]):
    """Collections of JSON records."""

    part = "records"
    define = blocking(AsyncRecords.define)
    collections = blocking(AsyncRecords.collections)
    create = blocking(AsyncRecords.create)
    create_many = blocking(AsyncRecords.create_many)
    get = blocking(AsyncRecords.get)
    get_many = blocking(AsyncRecords.get_many)
    find = blocking(AsyncRecords.find)
    search = blocking(AsyncRecords.search)
    reindex = blocking(AsyncRecords.reindex)
    patch = blocking(AsyncRecords.patch)
    delete = blocking(AsyncRecords.delete)
    list = blocking(AsyncRecords.list)
    new_ids = blocking(AsyncRecords.new_ids)
    read_group = blocking(AsyncRecords.read_group)
    commit = blocking(AsyncRecords.commit)


class Transaction(Blocking[AsyncTransaction]):
    """The records of one group as they were when it began, with its own writes on top."""

    get = eager(AsyncTransaction.get)
    list = eager(AsyncTransaction.list)
    create = eager(AsyncTransaction.create)
    patch = eager(AsyncTransaction.patch)
    delete = eager(AsyncTransaction.delete)

    def __init__(self, bridge: Bridge, transaction: AsyncTransaction) -> None:
        self._bridge, self._transaction, self.group = bridge, transaction, transaction.group

    def _target(self) -> AsyncTransaction:
        return self._transaction


class Cluster(Blocking[AsyncCluster]):
    """The servers behind an `http://` store."""

    part = "cluster"
    view = blocking(AsyncCluster.view)
    route = blocking(AsyncCluster.route)
    leave = blocking(AsyncCluster.leave)
    down = blocking(AsyncCluster.down)


class Database(Blocking[AsyncDatabase]):
    """Rillfold for blocking code. Threads may share it, and a forked process may go on using it."""

    backup = blocking(AsyncDatabase.backup)
    restore = blocking(AsyncDatabase.restore)

    def __init__(self, database: AsyncDatabase) -> None:
        self._bridge = bridge = Bridge(database)
        self.feeds = Feeds(bridge)
        self.reactions = Reactions(bridge)
        self.notifications = Notifications(bridge)
        self.streams = Streams(bridge)
        self.stats = Stats(bridge)
        self.values = Values(bridge)
        self.series = Series(bridge)
        self.records = Records(bridge)
        self.flags = Flags(bridge)
        self.features = Features(bridge)
        self.cold = Cold(bridge)
        self.cluster = Cluster(bridge)

    def transact[Result](
        self,
        group: str | int,
        function: Callable[[Transaction], Result],
        *,
        retry_s: float = RETRY_S,
    ) -> Result:
        """Calls `function` with a transaction on a group, commits it and returns its result.

        If what it read has changed meanwhile, it is called again, for up to `retry_s`. So it must
        have no other effects. If it raises, nothing is written.
        """
        bridge, waits = self._bridge, pauses(group, retry_s)
        while True:
            time.sleep(next(waits))
            transaction = bridge.run(AsyncTransaction._begin(bridge.database.records, group))
            result = function(Transaction(bridge, transaction))
            if bridge.run(transaction._commit()):
                return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Flushes buffered stats, and lets go of the store."""
        self._bridge.close()


def _opener[**Arguments](
    prepare: Callable[Arguments, AsyncDatabase],
) -> Callable[Arguments, Database]:
    @wraps(prepare, assigned=["__doc__"])
    def open(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Database:
        return Database(prepare(*args, **kwargs))

    return open


open = _opener(open_async)
