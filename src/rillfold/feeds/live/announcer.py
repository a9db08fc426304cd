"""The writer's side: finding out what a write changed, and telling whoever watches."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from rillfold import limits
from rillfold.cluster import Cluster
from rillfold.engines.contract import Engine, Hit
from rillfold.feeds import fan_in, items
from rillfold.feeds.layers import DIRECT, SPACE, feed_of, read_layers
from rillfold.feeds.live.mailbox import Mailbox
from rillfold.feeds.live.notices import Kind, Notice, pack, topic
from rillfold.feeds.types import Item
from rillfold.times import from_us

type Written = Sequence[tuple[Any, ...]]
"""Tuples that start with a feed and, for items, go on with an id and a time."""

_encode = msgspec.json.Encoder().encode


class Announcer:
    def __init__(self, engine: Engine, cluster: Callable[[], Cluster], mailbox: Mailbox) -> None:
        self._engine, self._cluster, self._mailbox = engine, cluster, mailbox

    @asynccontextmanager
    async def around(
        self, kind: Kind, written: Written, layer_id: bytes | None = None
    ) -> AsyncIterator[None]:
        """Wraps a write. Who watches is asked after it: anyone who comes later will read it."""
        try:
            yield
            strangers = await self._mailbox.has_strangers()
            if watched := (written if strangers else self._watched(written)):
                notices = await self._notices(kind, watched, layer_id)
                self._publish(notices)
                if strangers and notices:
                    await self._mailbox.post(notices)
        except BaseException:
            # Some of it may have landed, and its caller may never try again.
            self._publish(_whole_feeds("failure", self._watched(written)))
            raise

    def _watched(self, written: Written) -> Written:
        pubsub = self._cluster().pubsub
        return [] if pubsub.idle else [each for each in written if pubsub.wanted(topic(each[0]))]

    def _publish(self, notices: Sequence[Notice]) -> None:
        pubsub = self._cluster().pubsub
        by_feed: dict[bytes, list[Notice]] = {}
        for notice in notices:
            by_feed.setdefault(notice.feed, []).append(notice)
        for feed, some in by_feed.items():
            for message in pack(some) if pubsub.wanted(topic(feed)) else ():
                pubsub.publish(topic(feed), message)

    async def _notices(self, kind: Kind, written: Written, layer_id: bytes | None) -> list[Notice]:
        """Only what readers now see is news: not a write that lost, nor a layer being built."""
        if kind == "follows" or kind == "marks":
            return _whole_feeds(kind, written)
        engine, layers = self._engine, await read_layers(self._engine)
        if layer_id is not None and layer_id not in {layer.id for layer in layers.shown}:
            return []
        counts = Counter(each[0] for each in written)
        notices = [Notice("burst", feed) for feed, n in counts.items() if n > limits.WATCH_BURST]
        written = [each for each in written if counts[each[0]] <= limits.WATCH_BURST]
        hits = await fan_in.current(engine, layers, [each[:2] for each in written])

        if kind == "remove":
            gone = [each for each, hit in zip(written, hits, strict=True) if hit is None]
            marks = await engine.sets.lookup(SPACE, [(DIRECT + feed, m) for feed, m, _ in gone])
            for (feed, member, time_us), mark in zip(gone, marks, strict=True):
                if mark == (time_us, True):
                    removed = _encode(Item(feed.decode(), member.decode(), from_us(time_us), None))
                    notices.append(Notice(kind, feed, member, (time_us, True, 0), removed))
            return notices

        pairs = zip(written, hits, strict=True)
        won = [hit for each, hit in pairs if hit and (kind == "edit" or hit[0] == each[2])]
        stamps = await self._edit_stamps(won) if kind == "edit" else [0] * len(won)
        found = await items.with_data(engine, won)
        for (score, member, _), stamp, item in zip(won, stamps, found, strict=True):
            if item is not None:
                rank = int(score), False, stamp
                notices.append(Notice(kind, item.feed.encode(), member, rank, _encode(item)))
        return notices

    async def _edit_stamps(self, hits: Sequence[Hit]) -> list[int]:
        """The store's own order of edits, which no writer's clock upsets."""
        places = [items.data_place(DIRECT + feed_of(key), m, score) for score, m, key in hits]
        versions = await self._engine.rows.get(items.DATA_SPACE, places)
        return [version[0] if version else 0 for version in versions]


def _whole_feeds(kind: Kind, written: Written) -> list[Notice]:
    return [Notice(kind, feed) for feed in {each[0] for each in written}]
