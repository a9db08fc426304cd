"""Roshi's HTTP protocol, on any engine. See docs/roshi.md."""

import hmac
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

from rillfold.engines.contract import Engine
from rillfold.engines.farm.meter import Meter
from rillfold.server.roshi.http import Headers, Listener
from rillfold.server.roshi.metrics import Metrics
from rillfold.server.roshi.service import Service


@asynccontextmanager
async def serving_roshi(
    engine: Engine,
    listening: socket.socket,
    *,
    api_key: str | None = None,
    metrics_only: bool = False,
    **metrics_options: Any,
) -> AsyncIterator[None]:
    """Serves on a bound socket for as long as the block lasts, and then shuts down gracefully."""
    expected = api_key.encode() if api_key else None

    def guard(headers: Headers) -> tuple[int, str] | None:
        # A browser names the page's origin on every write, and cannot send a select at all.
        if b"origin" in headers:
            return 403, "Web pages may not call Roshi's protocol."
        if expected:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(key.strip(), expected):
                return 401, "This server needs its API key, as Authorization: Bearer KEY."
        return None

    with closing(Metrics(getattr(engine, "meter", None) or Meter(), **metrics_options)) as metrics:
        service = Service(None if metrics_only else engine.sets, metrics)
        listener = Listener(service.handle, guard)
        await listener.start(listening)
        try:
            yield
        finally:
            await listener.close()
            await service.drain()
