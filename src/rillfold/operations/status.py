"""How a deployment is doing."""

import asyncio
from contextlib import suppress
from importlib.metadata import version

from msgspec import Struct

from rillfold.errors import RillfoldError
from rillfold.operations.declaration import Message, operation
from rillfold.operations.store import Store
lazy from rillfold.streams import dead_letters
lazy from rillfold.streams.catalog import Stream
lazy from rillfold.streams.progress import read_progress

LOOK_S = 2.0
"""How long a stream's log gets to say where it ends."""


class Look(Message):
    pass


class Replica(Struct, frozen=True):
    """A Redis of a farm, or a node of Cassandra."""

    address: str
    replica: int | None
    """In a farm, the full copy that it is a shard of, counting from 0."""
    problem: str | None
    """Why it is out of use, if it is."""
    voting: bool
    needs_walk: bool


class Status(Struct, frozen=True):
    version: str
    engine: str
    """sqlite, farm or cassandra."""
    log: bool
    """Whether there is a log, which streams and search need."""
    replicas: list[Replica]


class StreamStatus(Struct, frozen=True):
    name: str
    lag: int | None
    """Log records that its slowest view has yet to fold. None if the log cannot be reached."""
    rebuilding: bool
    dead_letters: int | None
    """None for a stream with no `source`, which refuses bad events instead."""


class StreamStatuses(Struct, frozen=True):
    streams: list[StreamStatus]


@operation("GET", "/v1/status")
async def get_status(store: Store, request: Look) -> Status:
    """Show the engine and its replicas, as this server last saw them. It answers in an outage."""
    replicas = [Replica(*instance) for instance in store.engine.status()]
    return Status(version("rillfold"), store.engine.kind, store.log is not None, replicas)


@operation("GET", "/v1/status/streams")
async def get_stream_statuses(store: Store, request: Look) -> StreamStatuses:
    """Measure each stream's lag, and count its dead letters."""

    async def measure(stream: Stream) -> StreamStatus:
        lag = letters = None
        progress = await read_progress(store.engine, stream.fed)
        with suppress(RillfoldError, TimeoutError):
            [extents] = await asyncio.wait_for(store.streams.log.extents([stream.input]), LOOK_S)
            lag = max((made.lag(extents) for made in progress), default=0)
        if stream.letters:
            letters = (await dead_letters.read(store.engine, stream, 0)).count
        return StreamStatus(stream.name, lag, stream.rebuilding, letters)

    streams = [stream for stream in await store.streams.catalog.all() if not stream.dropped]
    return StreamStatuses(await asyncio.gather(*map(measure, streams)))
