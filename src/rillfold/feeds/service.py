"""Feeds, as the operations and the streams use them."""

from collections.abc import Callable, Sequence

from rillfold.cluster import Cluster
from rillfold.engines.contract import Engine, Entry
from rillfold.engines.purge import pages, purge_rows, purge_sets
from rillfold.errors import NotFound
from rillfold.feeds import fan_in, items
from rillfold.feeds.graph import Graph, sources_of
from rillfold.feeds.items import Addition
from rillfold.feeds.layers import DIRECT, SPACE, CatchUp, Layer, Layers, layer_prefix, read_layers
from rillfold.feeds.live.announcer import Announcer
from rillfold.feeds.live.hub import Hub
from rillfold.feeds.live.mailbox import Mailbox
from rillfold.feeds.types import Item, Page
from rillfold.times import now_us

WRITE_ITEMS = 5000
"""A large call is written in parts of this size, so that other calls get their turn."""


class Feeds:
    def __init__(self, engine: Engine, catch_up: CatchUp, cluster: Callable[[], Cluster]) -> None:
        self._engine = engine
        self._catch_up = catch_up
        mailbox = Mailbox(engine.rows, cluster)
        self._announcer = Announcer(engine, cluster, mailbox)
        self.hub = Hub(engine, cluster, mailbox, catch_up)
        self.graph = Graph(engine, self._announcer)

    async def add(
        self, additions: Sequence[Addition], layer_id: bytes | None = None, *, announce: bool = True
    ) -> None:
        prefix = DIRECT if layer_id is None else layer_prefix(layer_id)
        for start in range(0, len(additions), WRITE_ITEMS):
            part = additions[start : start + WRITE_ITEMS]
            async with self._announcer.around("add", part if announce else (), layer_id):
                await items.add(self._engine, prefix, part)

    async def remove(self, removals: Sequence[tuple[bytes, bytes, int | None]]) -> None:
        """Removes each (feed, id, time). With no time, an item dated in the future goes too."""
        layers = await self._layers([feed for feed, _, _ in removals])
        for start in range(0, len(removals), WRITE_ITEMS):
            part = removals[start : start + WRITE_ITEMS]
            untimed = [(feed, member) for feed, member, time_us in part if time_us is None]
            hits = iter(await fan_in.current(self._engine, layers, untimed))
            entries: list[Entry] = []
            timed = []
            for feed, member, time_us in part:
                if time_us is None:
                    hit = next(hits)
                    time_us = max(now_us(), int(hit[0]) if hit else 0)
                entries += [(key, member, float(time_us), True) for key in layers.keys([feed])]
                timed.append((feed, member, time_us))
            async with self._announcer.around("remove", timed):
                await items.write(self._engine, entries)

    async def edit(self, edits: Sequence[tuple[bytes, bytes, int | None, bytes]]) -> None:
        """Replaces the data of each (feed, id, time of the edit, data), or of none of them."""
        layers = await self._layers([edit[0] for edit in edits])
        hits = await fan_in.current(self._engine, layers, [edit[:2] for edit in edits])
        found = []
        for (feed, member, time_us, data), hit in zip(edits, hits, strict=True):
            if hit is None:
                raise NotFound(f"The feed {feed.decode()!r} has no item {member.decode()!r}.")
            found.append((hit, time_us, data))
        async with self._announcer.around("edit", edits):
            await items.edit(self._engine, found, now_us())

    async def get(self, members: Sequence[tuple[bytes, bytes]]) -> list[Item | None]:
        layers = await self._layers([feed for feed, _ in members])
        hits = await fan_in.current(self._engine, layers, members)
        found = iter(await items.with_data(self._engine, [hit for hit in hits if hit]))
        return [next(found) if hit else None for hit in hits]

    async def read(self, feed: bytes, limit: int, cursor: str | None) -> Page:
        follows, columns = await self._engine.rows.read(SPACE, [sources_of(feed), Layers.SLICE])
        feeds = [feed, *[source for source, _, _ in follows]]
        layers = await self._caught_up(Layers(columns), feeds)
        return await fan_in.read_page(self._engine, layers, feeds, limit, cursor)

    async def show_layers(self, owner: str, stamp: int, layers: Sequence[Layer]) -> None:
        """Sets which of a stream's layers readers see. The highest stamp wins."""
        await self._engine.rows.write(SPACE, [Layers.owner_cell(owner, stamp, layers)])

    async def expire_layer(self, layer_id: bytes, floor_us: int) -> None:
        await self._engine.rows.write(SPACE, [Layers.floor_cell(layer_id, floor_us)])
        sets, prefix = self._engine.sets, layer_prefix(layer_id)
        async for entries in pages(lambda cursor: sets.scan(SPACE, cursor, prefix)):
            expired = [entry[:3] for entry in entries if entry[2] < floor_us]
            await items.clear(self._engine, expired)
            await sets.trim(SPACE, list({key for key, _, _ in expired}), floor_us)

    async def drop_layer(self, layer_id: bytes) -> None:
        await purge_sets(self._engine, SPACE, layer_prefix(layer_id))
        await purge_rows(self._engine, items.DATA_SPACE, layer_prefix(layer_id))

    async def _layers(self, feeds: Sequence[bytes]) -> Layers:
        return await self._caught_up(await read_layers(self._engine), feeds)

    async def _caught_up(self, layers: Layers, feeds: Sequence[bytes]) -> Layers:
        owners = layers.owners(feeds)
        changed = owners and await self._catch_up(owners)
        return await read_layers(self._engine) if changed else layers
