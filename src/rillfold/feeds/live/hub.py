"""The watchers' side: one subscription for a process, and who in it wants which feed."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from rillfold import limits
from rillfold.cluster import Cluster, Gap, Subscription
from rillfold.concurrency import Batcher, logger, repeat
from rillfold.engines.contract import Engine
from rillfold.errors import Unavailable
from rillfold.feeds.controls import Sight, controls_of
from rillfold.feeds.graph import sources_of
from rillfold.feeds.layers import SPACE, CatchUp, Layer, read_layers
from rillfold.feeds.live.events import Event
from rillfold.feeds.live.mailbox import Mailbox
from rillfold.feeds.live.notices import Notice, Rank, topic, unpack
from rillfold.feeds.live.watchers import MARKED, Watcher, reload_event
from rillfold.feeds.types import Item, Reason

POLL_S = 0.05
LAYERS_POLL_S = 0.25
RELOAD_PAUSE_S = 0.1
"""After reloads for a mishap, so that a run of those makes a few and not a storm."""
LINGER_S = 30.0
"""How long a process stays signed in after its last watcher has gone."""
RANKS, RANKS_S = 100_000, 120.0
"""Recent items whose notices are put in order: two servers' can cross, or come twice."""


class _Audience:
    """The watchers of one feed."""

    def __init__(self, feed: bytes) -> None:
        self.feed = feed
        self.watchers: set[Watcher] = set()
        self.sources: set[bytes] = set()
        """The feed itself, and those it follows."""
        self.sight = Sight(feed, (), ())
        self.ready = False
        self.held: list[Notice] | None = None
        """Changes to items that wait while its follows and controls are read again."""


class Hub:
    def __init__(
        self, engine: Engine, cluster: Callable[[], Cluster], mailbox: Mailbox, catch_up: CatchUp
    ) -> None:
        self._engine, self._cluster, self._mailbox = engine, cluster, mailbox
        self._catch_up = catch_up
        self.watching = 0
        self._audiences: dict[bytes, _Audience] = {}
        self._by_source: dict[bytes, set[_Audience]] = {}
        self._ranks: OrderedDict[tuple[bytes, bytes], tuple[Rank, int, float]] = OrderedDict()
        """For each item, its last notice's rank and hash, and when that came."""
        self._tune = Batcher(self._tune_all)
        self._stale: dict[_Audience, Reason] = {}
        self._has_stale = asyncio.Event()
        self._subscription: Subscription | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._shown: set[Layer] = set()
        self._used_s = 0.0
        self._ending = False

    async def watch(self, feed: bytes, *, resumed: bool = False) -> Watcher:
        """From when this returns, every acknowledged write comes as an event or a reload."""
        if self._ending:
            raise Unavailable("This server is stopping.")
        if self.watching >= limits.WATCHERS:
            raise Unavailable(f"This process has its limit of {limits.WATCHERS:,} watchers.")
        audience = self._audiences.setdefault(feed, _Audience(feed))
        watcher = Watcher(partial(self._leave, audience))
        audience.watchers.add(watcher)
        self.watching += 1
        if resumed:
            watcher.put(reload_event("reconnected"))
        try:
            if not audience.ready:
                await self._tune(audience)
        except BaseException:
            watcher.close()
            raise
        return watcher

    def end(self) -> None:
        """Ends every stream, and takes no more."""
        self._ending = True
        self._drop(self._audiences.values())

    async def close(self) -> None:
        self.end()
        await self._tune.drain()
        await self._stop()

    def _leave(self, audience: _Audience, watcher: Watcher) -> None:
        audience.watchers.remove(watcher)
        self.watching -= 1
        self._used_s = time.monotonic()
        if not audience.watchers:
            del self._audiences[audience.feed]
            self._route(audience, set())

    def _drop(self, audiences: Iterable[_Audience]) -> None:
        for watcher in [watcher for audience in audiences for watcher in audience.watchers]:
            watcher.close()

    def _route(self, audience: _Audience, sources: set[bytes]) -> None:
        if not audience.watchers:
            sources = set()
        for source in sources - audience.sources:
            self._by_source.setdefault(source, set()).add(audience)
        for source in audience.sources - sources:
            self._by_source[source].remove(audience)
            if not self._by_source[source]:
                del self._by_source[source]
                if self._subscription:
                    self._subscription.remove([topic(source)])
        audience.sources = sources

    async def _tune_all(self, audiences: list[_Audience]) -> list[None]:
        """Brings each up to date with its follows and controls.

        A feed's own topic carries word of its follows, so that is in effect before they are read.
        """
        self._used_s = time.monotonic()
        subscription = self._subscription or await self._start()
        distinct = list(dict.fromkeys(audiences))
        for audience in distinct:
            self._route(audience, audience.sources | {audience.feed})
        await subscription.add(topic(a.feed) for a in distinct if a.watchers)
        slices = [of(audience.feed) for audience in distinct for of in (sources_of, controls_of)]
        rows = await self._engine.rows.read(SPACE, slices)
        for audience, follows, controls in zip(distinct, rows[::2], rows[1::2], strict=True):
            audience.sight = Sight(audience.feed, follows, controls)
            self._route(audience, set(audience.sight.feeds))
        await subscription.add(map(topic, {s for audience in distinct for s in audience.sources}))
        for audience in distinct:
            audience.ready = True
        return [None] * len(audiences)

    async def _start(self) -> Subscription:
        await self._mailbox.sign_in()
        self._shown = set((await read_layers(self._engine)).shown)
        self._subscription = subscription = await self._cluster().pubsub.subscribe([])
        for work in (
            self._listen(subscription),
            repeat("Polling for live updates", self._poll, POLL_S),
            repeat("Polling the feeds' layers", self._poll_layers, LAYERS_POLL_S),
            repeat("Reloading live feeds", self._reload, 0),
        ):
            self._tasks.add(asyncio.create_task(work))
        return subscription

    async def _stop(self) -> None:
        if self._subscription:
            self._subscription.close()
        tasks, self._tasks, self._subscription = self._tasks, set(), None
        self._ranks.clear()
        others = tasks - {asyncio.current_task()}
        for task in others:
            task.cancel()
        with suppress(Unavailable):  # Signing in expires by itself.
            await self._mailbox.sign_out()
        await asyncio.gather(*others, return_exceptions=True)

    async def _listen(self, subscription: Subscription) -> None:
        try:
            while messages := await subscription.receive():
                for message in messages:
                    if isinstance(message, Gap):
                        self._mark(self._audiences.values(), "gap")
                    else:
                        self._deliver(unpack(message.data))
        except Exception:
            logger.exception("A live update could not be read, so watchers must reconnect")
        if subscription is self._subscription:
            self._drop(self._audiences.values())
            await self._stop()

    async def _poll(self) -> None:
        if not self.watching and time.monotonic() > self._used_s + LINGER_S and self._subscription:
            self._subscription.close()  # `_listen` then stops the rest.
        elif not await self._mailbox.collect(self._deliver):
            self._mark(self._audiences.values(), "gap")

    async def _poll_layers(self) -> None:
        layers = await read_layers(self._engine)
        shown = set(layers.shown)
        for layer in shown ^ self._shown:
            self._ranks.clear()  # A rebuilt item may have an earlier time.
            for source in layer.matching(self._by_source):
                self._mark(self._by_source[source], "rebuilt")
        self._shown = shown
        if layers.streams:
            await self._catch_up(layers.streams)  # A sender may have left its events unfolded.

    def _deliver(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            if (audiences := self._by_source.get(notice.feed)) is None:
                continue
            if notice.kind == "follows":
                self._mark((a for a in audiences if a.feed == notice.feed), "follows")
            elif notice.kind == "burst" or notice.kind == "failure":
                self._mark(audiences, notice.kind)
            elif notice.kind == "marks":
                self._send([a for a in audiences if a.feed == notice.feed], MARKED)
            elif self._is_news(notice):
                self._tell(audiences, notice)

    def _tell(self, audiences: Iterable[_Audience], notice: Notice) -> None:
        """An edit can make an item a muted one, which then has to go."""
        feed, time_us = notice.feed, notice.rank[0]
        shown = []
        for audience in audiences:
            if audience.held is None:
                if time_us >= audience.sight.since.get(feed, time_us):
                    shown.append(audience)
            elif len(audience.held) < limits.WATCH_BURST:  # The reload covers the rest.
                audience.held.append(notice)
        if notice.kind != "remove" and any(audience.sight.muted for audience in shown):
            item = msgspec.json.decode(notice.item, type=Item)
            hidden = {audience for audience in shown if audience.sight.mutes(item.data)}
            shown = [audience for audience in shown if audience not in hidden]
            if notice.kind == "edit":
                self._send(hidden, Event("remove", msgspec.json.encode(replace(item, data=None))))
        self._send(shown, Event(notice.kind, notice.item))

    def _release(self, audience: _Audience) -> None:
        held, audience.held = audience.held or [], None
        for notice in held:
            if notice.feed in audience.sources:
                self._tell([audience], notice)

    def _is_news(self, notice: Notice) -> bool:
        """A second add at one time can change the data, so a tie goes by whether that differs."""
        item, ranks = (notice.feed, notice.id), self._ranks
        version, now_s = (notice.rank, hash(notice.item)), time.monotonic()
        if item in ranks and (notice.rank < ranks[item][0] or version == ranks[item][:2]):
            return False
        ranks[item] = *version, now_s
        ranks.move_to_end(item)
        while len(ranks) > RANKS or next(iter(ranks.values()))[2] < now_s - RANKS_S:
            ranks.popitem(last=False)
        return True

    def _send(self, audiences: Iterable[_Audience], event: Event) -> None:
        for slow in [w for audience in audiences for w in audience.watchers if not w.put(event)]:
            slow.close()

    def _mark(self, audiences: Iterable[_Audience], reason: Reason) -> None:
        for audience in audiences:
            if reason in ("follows", "gap") and audience.held is None:
                audience.held = []
            if self._stale.get(audience, "follows") == "follows":
                self._stale[audience] = reason
                self._has_stale.set()

    async def _reload(self) -> None:
        """Follows come first, since word of them may be what was missed.

        Watchers reload even if those are as before: they may have read between two changes.
        """
        await self._has_stale.wait()
        self._has_stale.clear()
        stale, self._stale = {a: why for a, why in self._stale.items() if a.watchers}, {}
        errors = await asyncio.gather(*map(self._tune, stale), return_exceptions=True)
        for (audience, reason), error in zip(stale.items(), errors, strict=True):
            if error is not None:
                self._drop([audience])
            else:
                if audience not in self._stale:
                    self._release(audience)
                self._send([audience], reload_event(reason))
        if set(stale.values()) - {"follows"}:
            await asyncio.sleep(RELOAD_PAUSE_S)
