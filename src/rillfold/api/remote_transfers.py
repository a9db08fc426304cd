"""Calls to a server that take as long as they take, for as long as bytes keep moving."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from rillfold.cold import layout
from rillfold.cold.transfers import Download, Upload
from rillfold.cold.types import Blob
from rillfold.errors import RillfoldError, Unavailable
from rillfold.operations.declaration import Operation
from rillfold.operations.wire import HttpRequest
from rillfold.times import from_us

WORK_S = 24 * 3600.0
"""For a call that moves no bytes while the server works, such as a scrub of a large blob."""


async def send(
    session: aiohttp.ClientSession,
    operation: Operation[Any, Any],
    url: URL,
    request: HttpRequest,
    timeout_s: float,
) -> aiohttp.ClientResponse:
    """The server gets `timeout_s` for each piece of an upload, and then to answer."""
    failures: list[Exception] = []

    def allow(seconds: float | None) -> None:
        with suppress(RuntimeError):  # The server has answered already.
            patience.reschedule(seconds and asyncio.get_running_loop().time() + seconds)

    async def pieces(upload: Upload) -> AsyncGenerator[bytes]:
        try:
            allow(None)
            async for piece in upload.open():
                allow(timeout_s)
                yield piece
                allow(None)
        except Exception as error:
            failures.append(error)
            raise
        finally:
            allow(timeout_s)

    body = pieces(request.body) if isinstance(request.body, Upload) else request.body
    moves_bytes = isinstance(request.body, Upload) or operation.reply is Download
    try:
        async with asyncio.timeout(timeout_s if moves_bytes else WORK_S) as patience:
            return await session.request(
                operation.method,
                url,
                headers=request.headers,
                data=body,
                # A server that refuses says so before any of the content is used up.
                expect100=isinstance(request.body, Upload),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=session.timeout.sock_connect),
                read_bufsize=2**20,
            )
    except aiohttp.ClientError:
        if not failures:
            raise
    raise failures[0]


async def download(response: aiohttp.ClientResponse, timeout_s: float) -> Download:
    async def pieces() -> AsyncGenerator[bytes]:
        try:
            yield b""  # Taken below, so that even an unread download cleans up.
            while True:
                async with asyncio.timeout(timeout_s):
                    piece = await response.content.readany()
                if not piece:
                    return
                yield piece
        except aiohttp.ClientError, TimeoutError:
            raise Unavailable(f"The download of {name!r:.100} was cut short.") from None
        finally:
            response.close()

    name = response.url.name
    try:
        headers, length = response.headers, int(response.headers["Content-Length"])
        part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", ""))
        start, size_bytes = map(int, part.groups()) if part else (0, length)
        version = headers["ETag"].strip('"')
        time = from_us(layout.time_us(version))
        blob = Blob(name, size_bytes, time, version, int(headers["Rillfold-Shards"]))
    except KeyError, ValueError:
        response.close()
        raise RillfoldError(f"{response.url.origin()} does not answer as Rillfold does.") from None
    await anext(started := pieces())
    return Download(blob, start, start + length, started, part is not None)
