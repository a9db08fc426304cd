"""Putting a stream's views in front of its readers."""

from collections.abc import Sequence

from rillfold.engines.contract import Engine
from rillfold.feeds.service import Feeds
from rillfold.logs.contract import Extent, is_other_life
from rillfold.streams.catalog import Catalog, Stream
from rillfold.streams.progress import read_progress


class Switchboard:
    def __init__(self, engine: Engine, feeds: Feeds, catalog: Catalog) -> None:
        self._engine, self._feeds, self._catalog = engine, feeds, catalog
        self._published: dict[str, int] = {}

    async def switch(self, stream: Stream, extents: Sequence[Extent] = ()) -> bool:
        """Lets the wanted views serve, once they have all reached their targets."""
        if not stream.rebuilding:
            return False
        progress = await read_progress(self._engine, list(stream.wanted.ids()))
        present = [extent.source for extent in extents]
        targets = [
            target for target in stream.targets.items() if not is_other_life(target[0], present)
        ]
        if any(made.at(source).offset < end for made in progress for source, end in targets):
            return False
        await self._catalog.put(switched := stream.switched())
        await self.publish(switched)
        return True

    async def publish(self, stream: Stream) -> bool:
        """Tells feed readers of the stream's layers. Each process does, in case the first died."""
        if self._published.get(stream.name) == stream.stamp:
            return False
        await self._feeds.show_layers(stream.name, stream.stamp, stream.layers())
        self._published[stream.name] = stream.stamp
        return True
