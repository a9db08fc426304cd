"""Sending a stream of events as server-sent events."""

import asyncio
from collections.abc import Awaitable

from rillfold.feeds.live.events import HEARTBEAT_S, EventStream
from rillfold.server import metrics
from rillfold.server.asgi import Receive, Send

GRACE_S = 1.0
"""How long a client gets to take the rest of a stream that has ended."""

_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
    (b"x-content-type-options", b"nosniff"),
]
_OPENING = b"retry: 1000\nid: 0\n\n"
"""No event, but it makes a browser send `Last-Event-ID` when it reconnects."""


async def send_events(stream: EventStream, receive: Receive, send: Send) -> None:
    """Returns once the stream has ended or the client has gone."""

    def write(body: bytes, more: bool = True) -> Awaitable[None]:
        return send({"type": "http.response.body", "body": body, "more_body": more})

    async def pump() -> None:
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            await write(_OPENING)
            while events := await stream.receive():
                frames = [b"event: %b\ndata: %b\n\n" % (name.encode(), d) for name, d in events]
                await write(b"".join(frames))
            beating.cancel()
            await write(b"", more=False)
        finally:
            stream.close()

    async def beat() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            await write(b": alive\n\n")

    async def listen() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        stream.close()

    pumping, beating, _ = tasks = [asyncio.create_task(work()) for work in (pump, beat, listen)]
    metrics.STREAMS.inc()
    try:
        await stream.ended.wait()
        await asyncio.wait([pumping], timeout=GRACE_S)
        # ASGI cannot hang up on a client that reads nothing, so this reaches into uvicorn.
        transport = send.__self__.transport  # type: ignore[attr-defined]
        if not pumping.done() or transport.get_write_buffer_size():
            transport.abort()
        await pumping
    finally:
        metrics.STREAMS.dec()
        stream.close()
        for task in tasks:
            task.cancel()
