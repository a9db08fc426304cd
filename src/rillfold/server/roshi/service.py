"""Roshi's insert, delete and select, on any engine's sets.

Requests that arrive in one turn of the event loop share their engine calls. No batch waits for
another, so one that is held up by a sick shard holds up nobody else.
"""

import asyncio
import logging
import posixpath
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import lru_cache
from time import monotonic
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from rillfold.engines.contract import Entry, Hit, Partial, Sets, Window
from rillfold.engines.farm.layout import ROSHI_SPACE
from rillfold.errors import Invalid, RillfoldError, TooLarge, Unavailable
from rillfold.server.roshi import wire
from rillfold.server.roshi.http import TEXT, Connection
from rillfold.server.roshi.metrics import Metrics

log = logging.getLogger("rillfold.roshi")

PROMETHEUS = b"text/plain; version=0.0.4; charset=utf-8"
COMPLAINT_GAP_S = 1
"""The least time between two logged failures, so that an outage does not flood the log."""
SELECT_RECORDS = 1_000_000
"""What one select may read, counting the records that its offset skips."""

type Write = tuple[Connection, float, list[Entry], bool]
"""(connection, when it began, entries, whether it is a delete)."""
type Read = tuple[Connection, float, list[bytes], wire.Select]
"""(connection, when it began, keys, parameters)."""
type Run = Callable[[Sets, list[Any]], Awaitable[None]]
"""Answers every request of a batch, or raises before it has answered any."""


class Service:
    def __init__(self, sets: Sets | None, metrics: Metrics) -> None:
        """Without `sets`, it serves only the metrics."""
        self._sets = sets
        self._metrics = metrics
        self._counts = metrics.meter.counts
        self._timings_s = metrics.meter.timings_s
        self._forming: dict[Hashable, list[Any]] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._loop = asyncio.get_running_loop()
        self._complained_at = 0.0

    def handle(self, connection: Connection, method: bytes, target: bytes, body: bytes) -> None:
        began = monotonic()
        try:
            written_path, _, query = target.decode("latin-1").partition("?")
            path, redirect = _parse_path(written_path)
            if redirect:
                connection.respond(301, b"", TEXT, b"Location: %b\r\n" % redirect)
            elif method == b"GET" and path.startswith("/metrics"):
                connection.respond(200, self._metrics.prometheus(), PROMETHEUS)
            elif self._sets is None or path.startswith("/debug"):
                connection.respond(404, b"404 page not found\n", TEXT)
            elif method == b"GET":
                select, keys = wire.parse_select(query), wire.parse_keys(body)
                self._counts["select.call"] += 1
                self._counts["select.keys"] += len(keys)
                request = connection, began, keys, select
                if select.coalesce:
                    self._join(self._sets, self._merge, object(), request)  # Always alone.
                else:
                    self._join(self._sets, self._select, select.window, request)
            elif method in (b"POST", b"DELETE"):
                deleted = method == b"DELETE"
                entries = wire.parse_entries(body, deleted)
                self._counts["delete.call" if deleted else "insert.call"] += 1
                self._counts["delete.record" if deleted else "insert.record"] += len(entries)
                self._join(self._sets, self._write, "write", (connection, began, entries, deleted))
            else:
                connection.respond(404, b"404 page not found\n", TEXT)
        except Exception as error:
            self._fail(connection, error)

    async def drain(self) -> None:
        """Waits for the requests whose clients have left."""
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def _join(self, sets: Sets, run: Run, kind: Hashable, request: Read | Write) -> None:
        """Adds a request to the batch of its kind, which leaves when this turn of the loop ends."""
        if kind in self._forming:
            self._forming[kind].append(request)
        else:
            self._forming[kind] = batch = [request]
            self._tasks[id(batch)] = self._loop.create_task(self._depart(sets, run, kind))

    async def _depart(self, sets: Sets, run: Run, kind: Hashable) -> None:
        batch = self._forming.pop(kind)
        try:
            await self._run(sets, run, batch)
        finally:
            del self._tasks[id(batch)]

    async def _run(self, sets: Sets, run: Run, batch: list[Any]) -> None:
        try:
            await run(sets, batch)
        except Exception as error:
            if len(batch) > 1:  # The fault may lie with one request's keys.
                await asyncio.gather(*(self._run(sets, run, [request]) for request in batch))
                return
            if run == self._write:
                self._counts[f"{'delete' if batch[0][3] else 'insert'}.quorum_failure"] += 1
            self._fail(batch[0][0], error)

    async def _write(self, sets: Sets, batch: list[Write]) -> None:
        await sets.write(ROSHI_SPACE, [entry for request in batch for entry in request[2]])
        now, timings_s = monotonic(), self._timings_s
        for connection, began, entries, deleted in batch:
            elapsed_s, count = now - began, len(entries)
            connection.respond(200, wire.written(deleted, count, elapsed_s))
            if count:
                timings_s["delete.call" if deleted else "insert.call"].append(elapsed_s)
                timings_s["delete.record" if deleted else "insert.record"].append(elapsed_s / count)

    async def _select(self, sets: Sets, batch: list[Read]) -> None:
        asked = monotonic()
        all_keys = [key for request in batch for key in request[2]]
        found, missing = await _select_within_limit(sets, all_keys, batch[0][3].window)
        engine_s = monotonic() - asked
        for connection, began, keys, select in batch:
            pages: dict[str, list[Any]] = {}
            gaps, returned = [], 0
            for key in dict.fromkeys(keys):
                if missing and key not in found:
                    gaps.append(key)
                    continue
                page = wire.records(found[key][select.offset :])
                returned += len(page)
                name = wire.key_name(key)
                pages[name] = pages[name] + page if name in pages else page
            if gaps and not pages:
                self._fail(connection, Unavailable("no quorum for any of the keys"))
            else:
                self._answer(connection, began, engine_s, pages, returned, gaps)

    async def _merge(self, sets: Sets, batch: list[Read]) -> None:
        [(connection, began, keys, select)] = batch
        asked = monotonic()
        window = select.window
        if window.limit > SELECT_RECORDS:
            window = window._replace(limit=SELECT_RECORDS + 1)
        hits, missing = await sets.merge(ROSHI_SPACE, keys, window)
        if len(hits) > SELECT_RECORDS:
            raise _too_many_records()
        engine_s = monotonic() - asked
        page = wire.records(hits[select.offset :])
        self._answer(connection, began, engine_s, page, len(page), missing)

    def _answer(
        self,
        connection: Connection,
        began: float,
        engine_s: float,
        found: object,
        returned: int,
        missing: Sequence[bytes],
    ) -> None:
        elapsed_s = monotonic() - began
        connection.respond(200, wire.selected(found, missing, elapsed_s))
        self._counts["select.returned"] += returned
        self._timings_s["select"].append(elapsed_s)
        self._timings_s["select.overhead"].append(elapsed_s - engine_s)

    def _fail(self, connection: Connection, error: Exception) -> None:
        # Roshi's clients know a failure of the store as 500.
        status = error.status if isinstance(error, Invalid) else 500
        expected = isinstance(error, RillfoldError)
        connection.respond(
            status, wire.failed(status, str(error) if expected else "internal error")
        )
        if monotonic() - self._complained_at >= COMPLAINT_GAP_S or not expected:
            self._complained_at = monotonic()
            log.warning("HTTP %d: %.500s", status, error, exc_info=None if expected else error)


async def _select_within_limit(
    sets: Sets, keys: list[bytes], window: Window
) -> Partial[dict[bytes, list[Hit]]]:
    """Clients ask for everything with a huge limit, so it is what they get that is limited.

    Each round shares the room that is left among the keys that filled their share of the last.
    """
    if len(keys) * window.limit <= SELECT_RECORDS:
        return await sets.select(ROSHI_SPACE, keys, window)
    found: dict[bytes, list[Hit]] = {}
    missing: list[bytes] = []
    room, keys = SELECT_RECORDS, list(dict.fromkeys(keys))
    while keys:
        share = min(window.limit, room // len(keys) + 1)
        pages, gaps = await sets.select(ROSHI_SPACE, keys, window._replace(limit=share))
        if sum(map(len, pages.values())) > room:
            raise _too_many_records()
        missing += gaps
        keys = []
        for key, hits in pages.items():
            if len(hits) == share < window.limit:
                keys.append(key)
            else:
                found[key] = hits
                room -= len(hits)
    return Partial(found, missing)


def _too_many_records() -> TooLarge:
    return TooLarge(
        f"A select may read {SELECT_RECORDS} records, counting those that its offset skips. "
        "Ask for fewer keys, or page with a cursor."
    )


@lru_cache(256)
def _parse_path(written: str) -> tuple[str, bytes]:
    """The path, and where to redirect to if it is not in its shortest form."""
    try:
        path = unquote(written if written.startswith("/") else urlsplit(written).path or "/")
    except ValueError:
        raise Invalid("The request's target is not a URL.") from None
    clean = "/" + posixpath.normpath(f"/{path}").lstrip("/")
    if path.endswith("/") and clean != "/":
        clean += "/"
    return path, quote(clean).encode() if clean != path else b""
