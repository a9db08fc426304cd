"""`rillfold.open`: the async API's methods, blocking. Any number of threads may share it."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, Self

from rillfold.api.bridge import Blocking, Bridge, blocking, eager, watching
from rillfold.api.cluster import AsyncCluster
from rillfold.api.database import AsyncDatabase, open_async
from rillfold.api.feeds import AsyncFeeds
from rillfold.api.stats import AsyncStats
from rillfold.api.streams import AsyncStreams
from rillfold.api.values import AsyncValues

Arguments = ParamSpec("Arguments")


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
    watch = watching(AsyncFeeds.watch)
    follow = blocking(AsyncFeeds.follow)
    follow_many = blocking(AsyncFeeds.follow_many)
    unfollow = blocking(AsyncFeeds.unfollow)
    unfollow_many = blocking(AsyncFeeds.unfollow_many)
    follows = eager(AsyncFeeds.follows)
    following = eager(AsyncFeeds.following)
    followers = eager(AsyncFeeds.followers)


class Streams(Blocking[AsyncStreams]):
    """Streams of events, and their definitions."""

    part = "streams"
    define = blocking(AsyncStreams.define)
    send = blocking(AsyncStreams.send)
    load = blocking(AsyncStreams.load)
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
        self.streams = Streams(bridge)
        self.stats = Stats(bridge)
        self.values = Values(bridge)
        self.cluster = Cluster(bridge)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Flushes buffered stats, and lets go of the store."""
        self._bridge.close()


def _opener(prepare: Callable[Arguments, AsyncDatabase]) -> Callable[Arguments, Database]:
    @wraps(prepare, assigned=["__doc__"])
    def open(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Database:
        return Database(prepare(*args, **kwargs))

    return open


open = _opener(open_async)
