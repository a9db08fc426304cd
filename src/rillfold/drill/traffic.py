"""The mixed load of a drill: feeds, follows, counters and, where there is a log, a stream.

Clients work in short rounds, each on fresh keys. So every read is of a whole key, and most of
what was written is still there to be looked for at the end.
"""

import asyncio
import os
import random
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from typing import Any, Protocol

from rillfold.api.backend import Options
from rillfold.api.database import AsyncDatabase
from rillfold.api.settings import Settings
from rillfold.drill.history import DIGITS, Member, amount, increments_in
from rillfold.drill.load import Client, Load, current_call
from rillfold.errors import Unavailable

TIMEOUT_S = 2.0
RETRY_S = 60.0
ROUND_CALLS = 30
SOURCES = 3
BATCH_EVENTS = 4
READERS = 4
FEED_CLIENTS = 2
"""In each place, beside one for follows, one for counters and one for events."""

STREAM = {
    "metrics": {"total": {"aggregate": "sum", "field": "amount", "by": ["key"], "every": []}},
    "feeds": [{"feed": "{feed}", "id": "{item}", "data": ["of"]}],
}

type Reader = Callable[[AsyncDatabase, str], Awaitable[Counter[str]]]


class Place(Protocol):
    """Where some clients are. They prefer its server, and share its clock."""

    url: str
    switches: Any


class Traffic(Load):
    def __init__(self, places: Sequence[Place], *, streams: bool, pause_s: float, seed: int = 0):
        super().__init__()
        self.name = f"drill-{os.urandom(4).hex()}"
        self._places, self._streams, self._pause_s = places, streams, pause_s
        self._rng = random.Random(seed)
        self._numbers = count()
        self._turns: defaultdict[str, count[int]] = defaultdict(count)
        self._readers: dict[str, Reader] = {}
        """For every key but the stream's totals, which one query reads."""
        self._totals: set[str] = set()

    async def prepare(self) -> Sequence[Client]:
        rounds = [self._feeds] * FEED_CLIENTS + [self._follows, self._counters]
        if self._streams:
            rounds.append(self._events)
        for place in self._places:
            async with self._connect([place], timeout_s=RETRY_S) as db:
                await self._warm_up(db)
        return [partial(self._round, work, place) for place in self._places for work in rounds]

    async def _warm_up(self, db: AsyncDatabase) -> None:
        """One patient call of each kind. Cold JVMs that meet every client at once answer none in
        time, and the retries then keep them from catching up."""
        key = f"warm-up:{self.name}"
        if self._streams:
            await db.streams.define(self.name, STREAM)
            await db.streams.send(self.name, [{"key": key, "amount": 0}])
            await db.streams.wait(self.name)
        await db.feeds.follow(key, f"{key}:source")
        await db.feeds.add(f"{key}:source", "item")
        await db.feeds.read(key)
        await db.values.increment(key, 1)

    async def catch_up(self) -> None:
        """Asks only for totals, since `streams.wait` would do the folding itself."""
        sent = [
            member
            for call in self.history
            for member in call.added
            if member[0] in self._totals and call.outcome == "acknowledged"
        ]

        async def folded(db: AsyncDatabase) -> None:
            deadline = time.monotonic() + RETRY_S
            while time.monotonic() < deadline:
                totals = await self._read_totals(db)
                if all(totals[key][digit] for key, digit in sent):
                    return
                await asyncio.sleep(self._pause_s)
            raise Unavailable(f"Acknowledged events were not in the stats after {RETRY_S:g} s.")

        if sent:
            async with self._connect(self._places) as db:
                await self.record(partial(folded, db), background=True)

    async def read_back(self) -> None:
        await asyncio.gather(*map(self._read_back, self._places))

    async def _read_back(self, place: Place) -> None:
        """Through one server, with no other to fall back on."""
        keys = iter(self._readers)

        async def read_some() -> None:
            for key in keys:
                if not await self._read(db, key, final=True):
                    return

        async with self._connect([place], timeout_s=RETRY_S) as db:
            if self._streams:
                await self.record(partial(db.streams.wait, self.name), final=True)
                await self.record(partial(self._see_totals, db), final=True)
            await asyncio.gather(*(read_some() for _ in range(READERS)))

    @asynccontextmanager
    async def _connect(
        self, places: Sequence[Place], timeout_s: float = TIMEOUT_S
    ) -> AsyncIterator[AsyncDatabase]:
        """The client that users have, with none of the user's settings, and its retries counted."""
        settings = Settings(store=",".join(place.url for place in places))
        async with AsyncDatabase(Options(settings, RETRY_S, timeout_s, False)) as db:
            remote: Any = db.backend
            ask = remote._ask

            async def counted(*arguments: Any) -> Any:
                try:
                    return await ask(*arguments)
                except Unavailable:
                    if call := current_call.get(None):
                        call.retries += 1
                    raise

            remote._ask = counted
            yield db

    async def _round(
        self, work: Callable[[AsyncDatabase, Place], Awaitable[None]], home: Place
    ) -> None:
        """Each round starts at the home zone's server again, whatever state that is in."""
        others = [place for place in self._places if place is not home]
        async with self._connect([home, *self._rng.sample(others, len(others))]) as db:
            await work(db, home)

    async def _steps(self) -> AsyncIterator[float]:
        """A random number for each step of a round, after a pause."""
        for _ in range(self._rng.randint(ROUND_CALLS // 2, ROUND_CALLS)):
            if not self.stopping:
                await asyncio.sleep(self._pause_s * self._rng.uniform(0.5, 1.5))
                yield self._rng.random()

    def _key(self, kind: str, reader: Reader) -> str:
        self._readers[key := f"{kind}:{self.name}:{next(self._numbers)}"] = reader
        return key

    def _next_digit(self, kind: str) -> tuple[str, int]:
        """A turn at the counter that all clients share, until its digits are used up."""
        number, digit = divmod(next(self._turns[kind]), DIGITS)
        return f"{kind}:{self.name}:{number}", digit

    async def _feeds(self, db: AsyncDatabase, place: Place) -> None:
        home = self._key("home", _read_feed)
        sources = [f"{home}:source{number}" for number in range(SOURCES)]
        following = f"following {home}"
        self._readers[following] = _read_following
        follow = partial(db.feeds.follow_many, [(home, source) for source in sources])
        if not await self.record(follow, added=[(following, source) for source in sources]):
            return
        live: list[tuple[str, str]] = []
        async for dice in self._steps():
            if dice < 0.35:
                await self._read(db, home)
            elif dice < 0.5 and live:
                source, item = live.pop(self._rng.randrange(len(live)))
                await self.record(partial(db.feeds.remove, source, item), removed=[(home, item)])
            else:
                source, item = self._rng.choice(sources), f"item{next(self._numbers)}"
                add = partial(db.feeds.add, source, item, {"of": item}, time=_clock(place))
                if await self.record(add, added=[(home, item)]):
                    live.append((source, item))

    async def _follows(self, db: AsyncDatabase, place: Place) -> None:
        key = self._key("following fan", _read_following)
        fan, live = key.removeprefix("following "), list[str]()
        async for dice in self._steps():
            if dice < 0.35:
                await self._read(db, key)
            elif dice < 0.5 and live:
                source = live.pop(self._rng.randrange(len(live)))
                await self.record(partial(db.feeds.unfollow, fan, source), removed=[(key, source)])
            else:
                source = f"star{next(self._numbers)}"
                follow = partial(db.feeds.follow, fan, source, time=_clock(place))
                if await self.record(follow, added=[(key, source)]):
                    live.append(source)

    async def _counters(self, db: AsyncDatabase, place: Place) -> None:
        async for dice in self._steps():
            key, digit = self._next_digit("counter")
            self._readers[key] = _read_counter
            increment = partial(db.values.increment, key, amount(digit))
            await self.record(increment, added=[(key, str(digit))])
            if dice < 0.4:
                await self._read(db, key)

    async def _events(self, db: AsyncDatabase, place: Place) -> None:
        feed = self._key("liked", _read_feed)
        async for dice in self._steps():
            turns = [self._next_digit("total") for _ in range(BATCH_EVENTS)]
            self._totals.update(key for key, _ in turns)
            events: list[dict[str, Any]] = [{"key": k, "amount": amount(d)} for k, d in turns]
            item = f"item{next(self._numbers)}"
            events[0] |= {"feed": feed, "item": item, "of": item}
            members: list[Member] = [(feed, item), *((key, str(digit)) for key, digit in turns)]
            await self.record(partial(db.streams.send, self.name, events), added=members)
            if dice < 0.1:
                await self.record(partial(self._see_totals, db), lagging=True)

    async def _read(self, db: AsyncDatabase, key: str, *, final: bool = False) -> bool:
        async def read() -> None:
            current_call.get().saw = {key: await self._readers[key](db, key)}

        return await self.record(read, final=final)

    async def _see_totals(self, db: AsyncDatabase) -> None:
        current_call.get().saw = await self._read_totals(db)

    async def _read_totals(self, db: AsyncDatabase) -> dict[str, Counter[str]]:
        rows = (await db.stats.query(self.name, "total", by=["key"])).rows
        found = {str(row.tags["key"]): increments_in(row.value) for row in rows}
        return {key: Counter() for key in self._totals} | found


def offered_per_s(places: int, *, streams: bool, pause_s: float) -> float:
    """About how many calls the clients would make, if each were answered at once."""
    return places * (FEED_CLIENTS + 2 + streams) / pause_s


def _clock(place: Place) -> float:
    return time.time() + float(place.switches.skew_s)


async def _read_feed(db: AsyncDatabase, feed: str) -> Counter[str]:
    async def complete() -> Any:
        if (page := await db.feeds.read(feed, limit=2 * ROUND_CALLS)).missing:
            raise Unavailable(f"The page lacks {', '.join(page.missing)}.")
        return page.items

    items = await db.backend.retrying(complete)
    order = [(item.time, item.id) for item in items]
    if order != sorted(order, reverse=True):
        current_call.get().flaw = f"{feed}: a page is out of order"
    return Counter(i.id if i.data == {"of": i.id} else f"{i.id} with {i.data!r}" for i in items)


async def _read_following(db: AsyncDatabase, key: str) -> Counter[str]:
    page = await db.feeds.following(key.removeprefix("following "), limit=2 * ROUND_CALLS)
    return Counter(follow.source for follow in page.follows)


async def _read_counter(db: AsyncDatabase, key: str) -> Counter[str]:
    return increments_in(await db.values.get(key, "counter"))
