"""Roshi's HTTP protocol, on any engine. See docs/roshi.md."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

from rillfold.engines.contract import Engine
from rillfold.engines.farm.meter import Meter
from rillfold.errors import Forbidden
from rillfold.operations.degrading import ROSHI, Degrader
from rillfold.server.access import Access
from rillfold.server.roshi.http import Headers, Listener
from rillfold.server.roshi.metrics import Metrics
from rillfold.server.roshi.service import Service


@asynccontextmanager
async def serving_roshi(
    engine: Engine,
    listener: socket.socket,
    access: Access | None = None,
    *,
    metrics_only: bool = False,
    features: Degrader | None = None,
    **metrics_options: Any,
) -> AsyncIterator[None]:
    """Serves on a bound socket for as long as the block lasts, and then shuts down gracefully.

    Without `access` it is open, as Roshi is, to every program that can connect.
    """

    def guard(method: bytes, headers: Headers) -> None:
        # A browser names the page's origin on every write, and cannot send a select at all.
        if b"origin" in headers:
            raise Forbidden("Web pages may not call Roshi's protocol.")
        if access:
            access.check(headers, writes=method != b"GET")
        if features:
            writes = method != b"GET"
            features.admit(ROSHI, "roshi_write" if writes else "roshi_read", writes=writes).check()

    with closing(Metrics(getattr(engine, "meter", None) or Meter(), **metrics_options)) as metrics:
        service = Service(None if metrics_only else engine.sets, metrics)
        server = Listener(service.handle, guard)
        await server.start(listener)
        try:
            yield
        finally:
            await server.close()
            await service.drain()
