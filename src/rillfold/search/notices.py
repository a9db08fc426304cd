"""Telling every index, through the log, which records have changed.

A notice holds only ids: an index reads the records themselves. So notices may come late, twice or
out of order. No write waits for its notice, and one that a crash loses is left to the audit.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from xxhash import xxh3_64_hexdigest

from rillfold.concurrency import logger
from rillfold.errors import RillfoldError
from rillfold.logs.contract import Log, Topic
from rillfold.times import now_us

WAITING_IDS = 200_000
"""Of one collection. Past it, they give way to one notice that anything may have changed."""
NOTICE_IDS = 2000
GATHER_S = 0.02
RETRY_S = 1.0
CLOSE_S = 5.0

decode = msgspec.msgpack.Decoder(list[str] | None).decode
"""A notice: ids, or None if any record may have changed."""


def tag(collection: str) -> str:
    """A collection's name in a form that every log and index takes."""
    return xxh3_64_hexdigest(collection.encode())


def topic(collection: str) -> Topic:
    return Topic(f"search-{tag(collection)}", 1)


class Notices:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._waiting: dict[str, set[str] | None] = {}
        self._sending = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def add(self, collection: str, ids: Iterable[str] | None) -> None:
        """Never waits and never fails."""
        waiting = self._waiting.setdefault(collection, set())
        if waiting is not None and ids is not None:
            waiting.update(ids)
        if waiting is None or ids is None or len(waiting) > WAITING_IDS:
            self._waiting[collection] = None
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._send_soon())

    async def flush(self) -> None:
        """Returns once all that was added before is in the log."""
        async with self._sending:
            for collection in list(self._waiting):
                ids = self._waiting.pop(collection)
                try:
                    await self._log.append(topic(collection), now_us(), _payloads(ids))
                except BaseException:
                    self.add(collection, ids)
                    raise

    async def close(self) -> None:
        with suppress(RillfoldError, TimeoutError):
            await asyncio.wait_for(self.flush(), CLOSE_S)
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _send_soon(self) -> None:
        failed = False
        while self._waiting:
            await asyncio.sleep(RETRY_S if failed else GATHER_S)
            try:
                await self.flush()
            except RillfoldError as error:
                if not failed:
                    logger.warning("Changes wait for the log before they are searchable: %s", error)
                failed = True
            else:
                failed = False


def _payloads(changed: set[str] | None) -> list[tuple[int, bytes]]:
    if changed is None:
        return [(0, msgspec.msgpack.encode(None))]
    ids = sorted(changed)
    notices = [ids[start : start + NOTICE_IDS] for start in range(0, len(ids), NOTICE_IDS)]
    return [(0, msgspec.msgpack.encode(notice)) for notice in notices]
