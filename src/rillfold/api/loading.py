"""Loading a file: it is read and checked here, wherever the store is."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rillfold import limits
from rillfold.api.backend import Backend
from rillfold.concurrency import in_thread
from rillfold.operations import streams as ops
from rillfold.streams.types import Loaded
lazy from rillfold.streams import revision
lazy from rillfold.streams.catalog import Stream
lazy from rillfold.streams.loading import Chunk, Survey, spell_path

type Progress = Callable[[float], object]

CHECKING_SHARE = 0.6
"""How much of the progress bar is for reading the file."""
APPEND_BYTES = 8 * limits.MIB


async def load_file(
    backend: Backend,
    name: str,
    path: Path,
    progress: Progress,
    *,
    skip_bad: bool,
    allow_missing: bool,
    again: bool,
) -> Loaded:
    stream = await _stream(backend, name)
    with Survey(stream, path, skip_bad=skip_bad) as survey:
        head = await in_thread(survey.begin)
        earlier = (await backend.call(ops.list_loads, ops.FindLoads(name, head))).loads
        load = await in_thread(
            lambda: survey.read(
                earlier,
                lambda done, size: progress(CHECKING_SHARE * done / max(size, 1)),
                again=again,
                allow_missing=allow_missing,
            )
        )
        accepted = 0
        if load.rows > max(survey.repeated, survey.skipped):
            await backend.call(ops.note_load, ops.NoteLoad(name, load))
            chunks = survey.chunks(load)
            while some := await in_thread(partial(_take, chunks)):
                accepted += await _send(backend, stream, load.tag, some)
                progress(CHECKING_SHARE + (0.95 - CHECKING_SHARE) * some[-1].end_row / load.rows)
            await backend.call(ops.note_load, ops.NoteLoad(name, replace(load, done=True)))
    await backend.call(ops.wait_for_views, ops.Named(name))
    progress(1.0)
    return Loaded(
        spell_path(path), load.rows, accepted, survey.repeated, survey.skipped, survey.problems
    )


def full_path(path: Path) -> str:
    """As a load records it."""
    return spell_path(path.resolve())


async def _stream(backend: Backend, name: str) -> Stream:
    """The stream, or for a server's one a stand-in that checks events in the same way."""
    if store := backend.store:
        return await backend.retrying(partial(store.streams.get, name))
    info = await backend.call(ops.get_stream, ops.Named(name))
    history = revision.History([], [], "")
    return revision.revise(revision.blank(name, None, 1), info.definition, history, force=True)


def _take(chunks: Iterator[Chunk]) -> list[Chunk]:
    taken, size = [], 0
    for chunk in chunks:
        taken.append(chunk)
        size += sum(
            len(batch.body) + (digest.size if digest else 0) for _, batch, digest in chunk.parcels
        )
        if size >= APPEND_BYTES:
            break
    return taken


async def _send(backend: Backend, stream: Stream, load: str, chunks: list[Chunk]) -> int:
    if store := backend.store:
        # Handing over the parcels themselves spares reading their events a second time.
        parcels = [parcel for chunk in chunks for parcel in chunk.parcels]
        # A value may have been erased since the load began.
        latest = await backend.retrying(partial(store.streams.get, stream.name))
        stream = latest if latest.id == stream.id else stream
        if store.streams.folder.cache.full:
            await backend.retrying(partial(store.streams.settle, latest))

        async def append() -> int:
            with ops.send_chunk.gate(store):
                return await store.streams.append(stream, parcels)

        return await backend.retrying(append)
    accepted = 0
    for key, _, [parcel] in chunks:
        request = ops.SendChunk(stream.name, load, key, parcel.batch.lines())
        accepted += (await backend.call(ops.send_chunk, request)).accepted
    return accepted
