"""Feeds, as the operations and the streams use them."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import compress
from operator import itemgetter
from typing import Any

from rillfold.cluster import Cluster
from rillfold.concurrency import compute
from rillfold.engines.contract import Engine, Entry, Window
from rillfold.engines.purge import pages, purge_rows, purge_sets
from rillfold.errors import NotFound, Unavailable
from rillfold.feeds import fan_in, items
from rillfold.feeds.controls import Change, Controls, Sight, controls_of
from rillfold.feeds.erasures import Erasure, Erasures
from rillfold.feeds.graph import Graph, NewLink, sources_of
from rillfold.feeds.items import Addition
from rillfold.feeds.layers import DIRECT, SPACE, CatchUp, Layer, Layers, layer_prefix, read_layers
from rillfold.feeds.live.announcer import Announcer
from rillfold.feeds.live.hub import Hub
from rillfold.feeds.live.mailbox import Mailbox
from rillfold.feeds.reader import Reader
from rillfold.feeds.types import Item
from rillfold.times import EARLIEST_US, now_us

WRITE_ITEMS = 5000
"""A large call is written in parts of this size, so that other calls get their turn."""


class Feeds:
    def __init__(self, engine: Engine, catch_up: CatchUp, cluster: Callable[[], Cluster]) -> None:
        self._engine = engine
        self._catch_up = catch_up
        mailbox = Mailbox(engine.rows, cluster)
        self.announcer = Announcer(engine, cluster, mailbox)
        self.hub = Hub(engine, cluster, mailbox, catch_up)
        self.graph = Graph(engine, self.announcer)
        self.controls = Controls(engine, self.announcer)
        self._erasures = Erasures(engine.rows, items.DATA_SPACE)

    async def add(
        self, additions: Sequence[Addition], layer_id: bytes | None = None, *, announce: bool = True
    ) -> None:
        prefix = DIRECT if layer_id is None else layer_prefix(layer_id)
        for part in await _in_parts(additions):
            async with self._unless_erased({addition[0] for addition in part}) as kept:
                part = [addition for addition in part if kept(addition[0], addition[2])]
                async with self.announcer.around("add", part if announce else (), layer_id):
                    await items.add(self._engine, prefix, part)

    async def remove(self, removals: Sequence[tuple[bytes, bytes, int | None]]) -> None:
        """Removes each (feed, id, time). With no time, an item dated in the future goes too."""
        layers = await self._layers([feed for feed, _, _ in removals])
        for part in await _in_parts(removals):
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
            async with self.announcer.around("remove", timed):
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
        async with self.announcer.around("edit", edits):
            await items.edit(self._engine, found, now_us())

    async def get(self, members: Sequence[tuple[bytes, bytes]]) -> list[Item | None]:
        layers = await self._layers([feed for feed, _ in members])
        hits = await fan_in.current(self._engine, layers, members)
        found = iter(await items.with_data(self._engine, [hit for hit in hits if hit]))
        return [next(found) if hit else None for hit in hits]

    async def reader(self, feed: bytes, *, controlled: bool = True) -> Reader:
        """One that is not `controlled` also shows what is muted."""
        slices = [sources_of(feed), controls_of(feed), Layers.SLICE]
        follows, controls, columns = await self._engine.rows.read(SPACE, slices)
        sight = Sight(feed, follows, controls if controlled else ())
        return Reader(self._engine, await self._caught_up(Layers(columns), sight.feeds), sight)

    async def follow(self, links: Sequence[NewLink]) -> None:
        """Leaves out those that a block or an erasure forbids."""
        async with self._unless_erased({feed for link in links for feed in link[:2]}) as kept:
            links = [link for link in links if kept(link[0], link[2]) and kept(link[1], link[2])]
            barred = await self.controls.barred([link[:3] for link in links])
            links = [link for link, no in zip(links, barred, strict=True) if not no]
            await self.graph.follow(links)
            # A block that came meanwhile may have looked for these too early.
            barred = await self.controls.barred([link[:3] for link in links])
            if ended := [link[:3] for link in compress(links, barred)]:
                await self.graph.unfollow(ended)

    async def control(self, changes: Sequence[Change]) -> None:
        """Mutes or blocks. A block ends the follows between its two feeds."""
        async with self._unless_erased({change.feed for change in changes}) as kept:
            changes = [change for change in changes if kept(change.feed, change.time_us)]
            await self.controls.put(changes)
        blocks = [change for change in changes if change.kind == "block"]
        standing = await self.controls.times(blocks)
        links = [(b.feed, b.target, b.time_us) for b in blocks]
        links += [(target, feed, time_us) for feed, target, time_us in links]
        # A block that stands also ends a follow that is dated after it.
        found = await self.graph.times([link[:2] for link in links])
        await self.graph.unfollow(
            [
                (feed, source, time_us if stands is None or at is None else max(time_us, at))
                for (feed, source, time_us), at, stands in zip(
                    links, found, standing * 2, strict=True
                )
            ]
        )

    async def erase(self, feed: bytes, erasure: Erasure) -> None:
        """Removes a feed's items, follows and controls up to a time, and keeps them from coming
        back. It is safe to repeat, which is how one that was cut short is finished."""
        await self._erasures.record(feed, erasure.time_us)
        await self.graph.erase(feed, erasure)
        await self.controls.erase(feed, erasure)
        layers = await read_layers(self._engine)
        keys = [DIRECT + feed]
        keys += [layer.prefix + name for layer in layers.every for name in layer.matching([feed])]
        window = Window(WRITE_ITEMS)
        while True:
            hits, missing = await self._engine.sets.merge(SPACE, keys, window)
            if missing:
                raise Unavailable(f"Part of the feed {feed.decode()!r} cannot be reached.")
            if not hits:
                return
            gone = [(hit, t) for hit in hits if (t := erasure.removal_time(hit[0])) is not None]
            # The data goes first: once an entry has gone, a second attempt would not find it.
            places = {(k, m, score) for (score, m, key), _ in gone for k in (key, keys[0])}
            async with self.announcer.around("remove", [(feed, hit[1], t) for hit, t in gone]):
                await items.clear(self._engine, list(places))
                entries = [(key, hit[1], float(t), True) for hit, t in gone for key in keys]
                await items.write(self._engine, entries)
            window = window.after(hits[-1])

    async def erase_again(self) -> None:
        """Applies every erasure to what was put straight in the store, as by a restore."""
        async for feed, erasure in self._erasures.each():
            await self.erase(feed, erasure)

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

    async def drop_layers(self, *layer_ids: bytes) -> None:
        await purge_sets(self._engine, SPACE, *map(layer_prefix, layer_ids))
        await purge_rows(self._engine, items.DATA_SPACE, *map(layer_prefix, layer_ids))

    @asynccontextmanager
    async def _unless_erased(
        self, feeds: Collection[bytes]
    ) -> AsyncIterator[Callable[[bytes, int], bool]]:
        """Wraps a write, and tells it whether to keep what is of a given feed and time."""
        before = await self._erasures.times(feeds)
        yield lambda feed, time_us: time_us > before.get(feed, EARLIEST_US - 1)
        for feed, time_us in (await self._erasures.times(feeds)).items() - before.items():
            await self.erase(feed, Erasure(time_us))

    async def _layers(self, feeds: Sequence[bytes]) -> Layers:
        return await self._caught_up(await read_layers(self._engine), feeds)

    async def _caught_up(self, layers: Layers, feeds: Sequence[bytes]) -> Layers:
        owners = layers.owners(feeds)
        changed = owners and await self._catch_up(owners)
        return await read_layers(self._engine) if changed else layers


async def _in_parts[Write: tuple[Any, ...]](writes: Sequence[Write]) -> list[list[Write]]:
    """Ordered by feed, since a part costs more for each feed that it touches than for each item."""
    ordered = await compute(len(writes), partial(sorted, writes, key=itemgetter(0)))
    return [ordered[at : at + WRITE_ITEMS] for at in range(0, len(ordered), WRITE_ITEMS)]
