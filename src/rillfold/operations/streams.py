"""Stream operations."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rillfold import checks, limits
from rillfold.errors import Forbidden, Invalid, TooLarge
from rillfold.operations.declaration import Accepted, Done, Message, operation
from rillfold.operations.store import Store, absolute
from rillfold.streams.definition import Definition, parse_definition
from rillfold.streams.types import DeadLetters, Load, StreamInfo
lazy from rillfold.streams import dead_letters, loads

JSON_LINES = "application/x-ndjson"
KEY_HEADER = {"idempotency_key": "Idempotency-Key"}


class Nothing(Message):
    pass


class Named(Message):
    stream: str


class Define(Named):
    definition: Any
    force: bool = False


class Send(Named):
    events: bytes
    media_type: str = ""
    idempotency_key: str | None = None
    wait: bool = False


class FindLoads(Named):
    head: str = ""


class NoteLoad(Named):
    load: Load


class SendChunk(Named):
    load: str
    key: str
    events: bytes


class FindDeadLetters(Named):
    limit: int = 100
    partition: int | None = None


class StreamList(Struct, frozen=True):
    streams: list[StreamInfo]


class LoadList(Struct, frozen=True):
    loads: list[Load]


@operation("PUT", "/v1/streams/{stream}", body="definition", body_schema=Definition)
async def define_stream(store: Store, request: Define) -> StreamInfo:
    """Store a definition. New and changed views are rebuilt from the log.

    A change that would lose history, because the log has been trimmed, is a conflict without
    `force`. An `archive` goes to one of the places that the server was started with.
    """
    definition = parse_definition(request.definition)
    if definition.archive:
        place = await _allowed_place(store, request.stream, definition.archive.to)
        definition = replace(definition, archive=replace(definition.archive, to=place))
    return (await store.streams.define(request.stream, definition, force=request.force)).info()


@operation("GET", "/v1/streams/{stream}")
async def get_stream(store: Store, request: Named) -> StreamInfo:
    """Fetch a stream's definition."""
    return (await store.streams.get(request.stream)).info()


@operation("GET", "/v1/streams")
async def list_streams(store: Store, request: Nothing) -> StreamList:
    """List the streams, by name."""
    streams = await store.streams.catalog.all()
    return StreamList([stream.info() for stream in streams if not stream.dropped])


@operation("DELETE", "/v1/streams/{stream}")
async def drop_stream(store: Store, request: Named) -> Done:
    """Drop a stream, with its log, its stats and the feed items that it made."""
    await store.streams.drop(request.stream)
    return Done()


@operation(
    "POST",
    "/v1/streams/{stream}/events",
    body="events",
    headers={"media_type": "Content-Type", **KEY_HEADER},
)
async def send_events(store: Store, request: Send) -> Accepted:
    """Log events, given as JSON Lines, a JSON array or CSV. One bad event refuses them all.

    Of the requests with one `Idempotency-Key`, only the first counts. With `wait`, the reply
    comes once the views show the events.
    """
    if len(request.events) > limits.BODY_BYTES:
        raise TooLarge(f"One call sends up to {limits.BODY_BYTES:,} bytes of events.")
    key = idempotency_key(request.idempotency_key)
    count = await store.streams.receive(request.stream, request.events, request.media_type, key)
    if request.wait:
        await store.streams.settle(await store.streams.get(request.stream))
    return Accepted(count)


@operation("POST", "/v1/streams/{stream}/wait", writes=False)
async def wait_for_views(store: Store, request: Named) -> Done:
    """Reply once every view shows every event that was acknowledged before this request.

    The archive has them by then too.
    """
    await store.streams.settle(stream := await store.streams.get(request.stream))
    await store.streams.archiver.catch_up(stream, flush=True)
    return Done()


@operation("GET", "/v1/streams/{stream}/dead-letters")
async def list_dead_letters(store: Store, request: FindDeadLetters) -> DeadLetters:
    """Count the records of a stream's `source` that could not be read, and list the latest."""
    if not 0 <= request.limit <= limits.DEAD_LETTERS:
        raise Invalid(f"`limit` is from 0 to {limits.DEAD_LETTERS:,}, not {request.limit}.")
    stream = await store.streams.get(request.stream)
    return await dead_letters.read(store.engine, stream, request.limit, request.partition)


@operation("GET", "/v1/streams/{stream}/loads")
async def list_loads(store: Store, request: FindLoads) -> LoadList:
    """List the files that were loaded: all of them, or those with one `head`."""
    stream = await store.streams.get(request.stream)
    return LoadList(await loads.read(store.engine, stream, request.head))


@operation("POST", "/v1/streams/{stream}/loads", body="load")
async def note_load(store: Store, request: NoteLoad) -> Done:
    """Record that a file's load has begun, or is done. `rillfold load` calls this."""
    await loads.note(store.engine, await store.streams.get(request.stream), request.load)
    return Done()


@operation("PUT", "/v1/streams/{stream}/loads/{load}/{key}", body="events")
async def send_chunk(store: Store, request: SendChunk) -> Accepted:
    """Log one chunk of a file, as JSON Lines. `rillfold load` calls this."""
    key, load = checks.name(request.key, "key"), checks.label(request.load, "load")
    stream = await store.streams.get(request.stream)
    return Accepted(await store.streams.send_chunk(stream, request.events, key, load))


@operation("POST", "/v1/sweep")
async def sweep(store: Store, request: Nothing) -> Done:
    """Free what has expired or been replaced now, rather than within the minute."""
    await store.streams.sweep()
    return Done()


async def _allowed_place(store: Store, name: str, place: str) -> str:
    """A client must not choose where a server writes, or where it sends its keys."""
    if store.archive_places is not None:
        present = (await store.streams.get_or_blank(name)).definition.archive
        allowed = [*store.archive_places, *([present.to] if present else [])]
        if place not in allowed and place not in map(absolute, allowed):
            raise Forbidden(
                "This server archives only to the places that it was started with (--archive):"
                f" {', '.join(store.archive_places) or 'none'}."
            )
    return store.streams.shelves.spell(place)


def idempotency_key(key: str | None) -> bytes | None:
    return None if key is None else checks.name(key, "An idempotency key")
