"""The music site's backend. It uses Rillfold as any application would."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from rillfold.api.database import AsyncDatabase
from rillfold.cli.demo.crowd import DAY_S, HOUR_S, STAR, Crowd, Event
from rillfold.errors import RillfoldError

HISTORY_S = 6 * DAY_S
NEW_PLAYER_S = 2 * DAY_S
"""How long ago the flag was opened."""
POSTS = 120
POSTS_S = 12 * HOUR_S
TICK_S = 1.0

FLAG = "new-player"
_PLAYED = {"verb": "played"}
_TOLD = ["actor", "verb", "object"]
DEFINITION = {
    "time": "time",
    "metrics": {
        "plays": {"aggregate": "count", "by": ["genre", "country"], "where": _PLAYED},
        "listeners": {"aggregate": "unique", "field": "actor", "by": ["genre"], "where": _PLAYED},
        "start_ms": {"aggregate": "quantiles", "field": "start_ms", "by": ["player"]},
        "rollout": {
            "aggregate": "count",
            "by": ["player"],
            "every": ["minute", "hour", "day"],
            "where": _PLAYED,
        },
        "chart": {"aggregate": "top", "field": "object", "every": ["day"], "where": _PLAYED},
        "hours": {"aggregate": "sum", "field": "seconds / 3600", "by": ["country"]},
    },
    "feeds": [
        {
            "feed": "user:{actor}",
            "id": "{post}",
            "data": _TOLD,
            "where": {"post": {"exists": True}},
        },
        {"feed": "inbox:{owner}", "id": "{actor}:{verb}:{object}", "data": _TOLD},
    ],
    "retention": {"minute": "3h", "feeds": "3d"},
}

_HOME = f"feeds?feed=home:{STAR}&viewer={STAR}"
_STATS = "stats?stream=music&metric="
PINS = [
    ("Ann's home feed", "It is live. Like something.", _HOME),
    ("Her notifications", "Grouped, and counted.", f"feeds?feed=inbox:{STAR}&kind=notifications"),
    ("Her top picks", "Ranked by likes and age.", f"{_HOME}&kind=ranked"),
    ("Daily listeners", "Estimates, with their bounds.", f"{_STATS}listeners&every=day"),
    ("The new player", "Move its flag, then look here.", f"{_STATS}rollout&by=player&last=1h"),
    ("Find a track", "By any part of a word.", "records?collection=tracks&q=harb"),
]


class Site:
    def __init__(self, db: AsyncDatabase) -> None:
        self._db, self._now = db, time.time()
        self._crowd = Crowd(self._now)
        self._posts: deque[Event] = deque(maxlen=12)
        """The latest, which are those that people like."""

    async def build(self) -> None:
        db, crowd = self._db, self._crowd
        await db.streams.define("music", DEFINITION)
        await db.feeds.follow_many(crowd.follows())
        await db.records.define("tracks", search=["title", "artist", "genre"])
        tracks = [{"id": f"t{n + 10}", "fields": t._asdict()} for n, t in enumerate(crowd.tracks)]
        await db.records.create_many("tracks", tracks)
        await db.records.define("console-pins")
        pins = [{"title": title, "note": note, "view": f"#/{view}"} for title, note, view in PINS]
        await db.records.create_many("console-pins", [{"fields": pin} for pin in pins])
        await db.flags.set(FLAG, users=[STAR], description="It starts sooner.", note="Ann first")
        await db.flags.update(FLAG, partitions=64, note="A quarter of all listeners")

        events = await self._plays((self._now - HISTORY_S) // DAY_S * DAY_S, self._now)
        for age in range(POSTS, 0, -1):
            at = self._now - POSTS_S * (age / POSTS) ** 2 - 1
            post = self._post(at)
            likes = int(crowd.random.expovariate(1 / 6))
            events += [post, *(crowd.like(self._soon_after(at), post) for _ in range(likes))]
        await self._record(events)
        await db.notifications.mark_all_read(f"inbox:{STAR}", until=self._now - HOUR_S / 4)

    async def live(self) -> None:
        """Goes on through whatever the user drops or switches off."""
        crowd = self._crowd
        while True:
            await asyncio.sleep(TICK_S)
            now = time.time()
            events = [crowd.like(now, crowd.random.choice(self._posts))]
            if crowd.random.random() < 0.35:
                events.append(self._post(now))
            with suppress(RillfoldError):
                await self._record(events + await self._plays(now - TICK_S, now))

    def _post(self, at: float) -> Event:
        self._posts.append(post := self._crowd.post(at))
        return post

    def _soon_after(self, at: float) -> float:
        return self._crowd.random.uniform(at, min(at + HOUR_S, self._now))

    async def _plays(self, start: float, stop: float) -> list[Event]:
        plays = []
        for at in self._crowd.play_times(start, stop):
            listener = self._crowd.listener()
            new = at > self._now - NEW_PLAYER_S and await self._db.flags.enabled(FLAG, listener)
            plays.append(self._crowd.play(at, listener, new_player=new))
        return plays

    async def _record(self, events: list[Event]) -> None:
        await self._db.streams.send("music", events, wait=True)
        likes = [(event["liked"], event["actor"]) for event in events if "liked" in event]
        await self._db.reactions.add_many(likes)
