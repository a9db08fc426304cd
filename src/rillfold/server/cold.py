"""Blobs over HTTP, and the metrics of cold storage."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from email.utils import format_datetime
from functools import partial

from prometheus_client import Gauge

from rillfold.cold.transfers import Download, Upload
from rillfold.cold.upkeep import Upkeep
from rillfold.concurrency import logger
from rillfold.errors import Invalid, RillfoldError
from rillfold.operations.store import Job, Store
from rillfold.server.asgi import Call, Receive, Send

IDLE_S = 300
"""How long a client may neither send nor take a byte."""
METRICS_PAUSE_S = 15.0


def _gauge(name: str, summary: str, *labels: str) -> Gauge:
    return Gauge(f"rillfold_cold_{name}", summary, labels, multiprocess_mode="livemostrecent")


_DOWN = _gauge("places_down", "Folders and object stores of cold storage that do not answer.")
_BLOBS = _gauge("blobs", "Blobs that the last scrub left degraded or lost.", "state")
# With a label it has no value, and so raises no alert, on a server that has no sites.
_SCRUBBED = _gauge("scrubbed_timestamp_seconds", "When the last scrub of a kind ended.", "kind")


def measuring(store: Store) -> Job:
    """Raises if the sites are misspelt, so that the server does not start."""
    # It only reads, so it goes by a feature that has no switch.
    return Job("Measuring", partial(_measure, store.cold.upkeep), METRICS_PAUSE_S, "status")


async def _measure(upkeep: Upkeep) -> None:
    status = await upkeep.status()
    _DOWN.set(sum(place.problem is not None for place in status.places))
    _BLOBS.labels("degraded").set(status.degraded)
    _BLOBS.labels("lost").set(status.lost)
    if status.scrubbed:
        _SCRUBBED.labels("full").set(status.scrubbed.timestamp())


def upload(call: Call) -> Upload:
    if b"content-range" in call.headers:
        raise Invalid("A blob is put whole, with no Content-Range. Send it from its first byte.")

    async def pieces() -> AsyncGenerator[bytes]:
        more = True
        while more:
            try:
                async with asyncio.timeout(IDLE_S):
                    message = await call.receive()
            except TimeoutError:
                raise Invalid(f"No more of the body came in {IDLE_S} s.") from None
            if message["type"] == "http.disconnect":
                raise ConnectionAbortedError  # Half a body must not pass for a whole one.
            more = message.get("more_body", False)
            yield message.get("body", b"")

    return Upload(pieces)


async def send_download(download: Download, method: str, receive: Receive, send: Send) -> None:
    async def listen() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    start = {"status": download.status, "headers": _headers(download)}
    gone = asyncio.create_task(listen())
    try:
        async with aclosing(download.pieces) as pieces:
            await send({"type": "http.response.start", **start})
            while method != "HEAD" and not gone.done() and (piece := await anext(pieces, None)):
                async with asyncio.timeout(IDLE_S):
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})
    except (RillfoldError, TimeoutError) as error:
        logger.warning("A download was cut short: %r", error)
        # ASGI cannot hang up, so this reaches into uvicorn.
        send.__self__.transport.abort()  # type: ignore[attr-defined]
        await gone
    finally:
        gone.cancel()


def _headers(download: Download) -> list[tuple[bytes, bytes]]:
    blob, start, end = download.blob, download.start, download.end
    headers = {
        "content-type": "application/octet-stream",
        "content-disposition": "attachment",
        "x-content-type-options": "nosniff",
        "content-length": end - start,
        "accept-ranges": "bytes",
        "etag": f'"{blob.version}"',
        "last-modified": format_datetime(blob.time, usegmt=True),
        "cache-control": "no-cache, no-transform",
        "rillfold-shards": blob.shards,
    }
    if download.partial:
        headers["content-range"] = f"bytes {start}-{end - 1}/{blob.size_bytes}"
    return [(name.encode(), str(value).encode()) for name, value in headers.items()]
