"""`db.streams`."""

import builtins
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rillfold import checks
from rillfold.api.arguments import listed
from rillfold.api.backend import Backend
from rillfold.api.loading import Progress, full_path, load_file
from rillfold.concurrency import compute, in_thread
from rillfold.operations import streams as ops
from rillfold.operations import streams_undo as undo_ops
from rillfold.streams.definition import Definition
from rillfold.streams.types import DeadLetters, Erased, Load, Loaded, StreamInfo, Unloaded, Usage


class AsyncStreams:
    """Streams of events, and the definitions that turn them into stats and feeds."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def define(
        self, stream: str, definition: Mapping[str, Any] | Definition, *, force: bool = False
    ) -> StreamInfo:
        """Stores a definition. New and changed views are rebuilt from the log.

        Raises `Conflict` if that would lose history, because the log was trimmed, unless `force`.
        """
        return await self._backend.call(ops.define_stream, ops.Define(stream, definition, force))

    async def send(
        self,
        stream: str,
        events: Iterable[Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
        wait: bool = False,
    ) -> int:
        """Logs events and returns how many. One bad event refuses them all.

        Of the calls with one `idempotency_key`, only the first counts. Retries within this call
        need none. With `wait`, it returns once the views show the events.
        """
        batch = listed(events, "dicts")
        body = await compute(len(batch), partial(checks.as_json_lines, batch))
        key = os.urandom(16).hex() if idempotency_key is None else idempotency_key
        request = ops.Send(stream, body, ops.JSON_LINES, key, wait)
        return (await self._backend.call(ops.send_events, request)).accepted

    async def load(
        self,
        stream: str,
        path: str | os.PathLike[str],
        *,
        skip_bad: bool = False,
        allow_missing: bool = False,
        again: bool = False,
        progress: Progress | None = None,
    ) -> Loaded:
        """Sends a file of CSV, TSV, JSON, JSON Lines or Parquet, and waits for the views.

        Loading it again, after a failure or after it has grown, counts each row once, unless
        `again`. A bad row refuses the file unless `skip_bad`, and a metric's field that no row
        has does unless `allow_missing`. `progress` is called with the part done, from 0 to 1.
        """
        return await load_file(
            self._backend,
            stream,
            Path(path),
            progress or (lambda _: None),
            skip_bad=skip_bad,
            allow_missing=allow_missing,
            again=again,
        )

    async def loads(self, stream: str) -> builtins.list[Load]:
        """The files that were loaded, the oldest first."""
        return (await self._backend.call(ops.list_loads, ops.FindLoads(stream))).loads

    async def unload(self, stream: str, load: Load | str | os.PathLike[str]) -> Unloaded:
        """Takes a load out of every view and of the archive, as if it had never been made.

        Text names it by its id, its full path or its file's name. Raises `Conflict`, and changes
        nothing, if the events to rebuild from are gone.
        """
        if isinstance(load, os.PathLike):
            load = await in_thread(partial(full_path, Path(load)))
        request = undo_ops.Unload(stream, load.id if isinstance(load, Load) else load)
        return await self._backend.call(undo_ops.unload, request)

    async def erase(self, stream: str, where: Mapping[str, Any]) -> Erased:
        """Removes the events in which a field has a value, or one of a list, and keeps them out.

        The reply lists where the value may still be. Raises `Conflict`, and changes nothing, if
        the events to rebuild from are gone.
        """
        erasure = undo_ops.Erasure(dict(where) if isinstance(where, Mapping) else where)
        return await self._backend.call(undo_ops.erase_events, undo_ops.Erase(stream, erasure))

    async def usage(self, stream: str | None = None) -> Usage:
        """The bytes of each view, log and archive. This reads the whole store."""
        return await self._backend.call(undo_ops.get_usage, undo_ops.FindUsage(stream))

    async def wait(self, stream: str) -> None:
        """Returns once every view, and the archive, has every event acknowledged so far."""
        await self._backend.call(ops.wait_for_views, ops.Named(stream))

    async def dead_letters(
        self, stream: str, *, limit: int = 100, partition: int | None = None
    ) -> DeadLetters:
        """How many records of a stream's `source` could not be read, and the latest of them."""
        request = ops.FindDeadLetters(stream, limit, partition)
        return await self._backend.call(ops.list_dead_letters, request)

    async def get(self, stream: str) -> StreamInfo:
        """A stream's definition. Raises `NotFound` if there is none."""
        return await self._backend.call(ops.get_stream, ops.Named(stream))

    async def list(self) -> builtins.list[StreamInfo]:
        """Every stream, by name."""
        return (await self._backend.call(ops.list_streams, ops.Nothing())).streams

    async def drop(self, stream: str) -> None:
        """Drops a stream, with its log, its stats and the feed items that it made."""
        await self._backend.call(ops.drop_stream, ops.Named(stream))

    async def sweep(self) -> None:
        """Frees what has expired or been replaced now, rather than within the minute."""
        await self._backend.call(ops.sweep, ops.Nothing())
