"""`rillfold demo`: a generated music site, with two days of history and live traffic."""

import asyncio
import random
import shutil
import sys
import time
from itertools import accumulate
from typing import Any

import click

from rillfold.api.backend import Local
from rillfold.api.feeds import AsyncFeeds
from rillfold.api.settings import Settings
from rillfold.api.streams import AsyncStreams
from rillfold.operations.store import MEMORY, Store
from rillfold.server import running

USERS = 300
FOLLOWS_EACH = 12
HISTORY_S = 48 * 3600
HISTORY_EVENTS = 20_000
LIVE_EVENTS_PER_SECOND = 8

GENRES = ["ambient", "folk", "house", "jazz", "techno"]
TRACKS = [
    f"{first} {second}"
    for first in ("Amber", "Coastal", "Hollow", "Late", "Paper", "Quiet", "Silver", "Winter")
    for second in ("Current", "Engine", "Garden", "Harbour", "Signal")
]
PLAYED = {"verb": "play"}
DEFINITION = {
    "time": "time",
    "metrics": {
        "plays": {
            "aggregate": "count",
            "by": ["genre", "track"],
            "every": ["minute", "hour", "day"],
            "where": PLAYED,
        },
        "listeners": {"aggregate": "unique", "field": "user", "by": ["genre"], "where": PLAYED},
        "seconds": {"aggregate": "quantiles", "field": "seconds", "by": ["genre"]},
        "chart": {"aggregate": "top", "field": "track", "where": PLAYED},
    },
    "feeds": [
        {
            "feed": "user:{user}",
            "id": "{verb}:{track}",
            "data": ["verb", "track"],
            "where": {"verb": {"in": ["like", "repost"]}},
        }
    ],
    "retention": {"log": "1h", "minute": "3d"},
}

GUIDE = """\
The demo is serving a music site on {url}, and people are listening. In another terminal, try:

  export RILLFOLD_STORE={url}
  {command} feed home:1
  {command} stats music listeners --every hour --last 24h
  {command} stats music plays --every minute --last 10m
  {command} stats music chart
  {command} stats music seconds --by genre
  curl '{url}/v1/streams/music/metrics/plays?by=track&order=-value&limit=3'

Ctrl-C ends it, and its data goes with it."""


@click.command()
@click.option("--listen", metavar="HOST:PORT", default=Settings().listen, show_default=True)
def demo(listen: str) -> None:
    """Serve a small generated music site with live traffic, and print what to try."""
    running.serve(Settings(store=MEMORY, listen=listen), _run)


async def _run(store: Store, url: str) -> None:
    backend, site = Local(store, retry_s=10), _Site()
    feeds, streams = AsyncFeeds(backend), AsyncStreams(backend)
    await streams.define("music", DEFINITION)
    await feeds.follow_many(site.follows())
    await streams.send("music", site.history(time.time()), wait=True)
    click.echo(GUIDE.format(url=url, command=_command()))
    while True:
        await asyncio.sleep(1)
        await streams.send(
            "music", [site.event(time.time()) for _ in range(LIVE_EVENTS_PER_SECOND)]
        )


class _Site:
    def __init__(self) -> None:
        self._random = random.Random(0)
        self._fame = list(accumulate(1 / rank for rank in range(1, USERS + 1)))

    def follows(self) -> list[tuple[str, str]]:
        return [
            (f"home:{user}", f"user:{self._popular(USERS) + 1}")
            for user in range(1, USERS + 1)
            for _ in range(FOLLOWS_EACH)
        ]

    def history(self, now: float) -> list[dict[str, Any]]:
        """Busiest in the evening."""
        moments = (now - self._random.uniform(0, HISTORY_S) for _ in range(HISTORY_EVENTS))
        awake = (m for m in moments if self._random.random() < abs((m / 3600 - 20) % 24 - 12) / 12)
        return [self.event(moment) for moment in sorted(awake)]

    def event(self, moment: float) -> dict[str, Any]:
        track = self._popular(len(TRACKS)) * 7 % len(TRACKS)
        [verb] = self._random.choices(["play", "like", "repost"], [20, 3, 1])
        return {
            "time": round(moment, 3),
            "user": self._random.randint(1, USERS),
            "verb": verb,
            "track": TRACKS[track],
            "genre": GENRES[track % len(GENRES)],
            "seconds": round(self._random.lognormvariate(4.8, 0.6)) if verb == "play" else None,
        }

    def _popular(self, count: int) -> int:
        return self._random.choices(range(count), cum_weights=self._fame[:count])[0]


def _command() -> str:
    """How to run Rillfold from another terminal."""
    return "rillfold" if shutil.which("rillfold") else sys.argv[0]
