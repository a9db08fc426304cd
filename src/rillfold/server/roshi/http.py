"""A small HTTP/1.1 server on httptools.

Roshi's requests are so cheap that a task for each, as ASGI has it, would be most of their cost.
Here a request is a call to the handler, which answers it then or later.
"""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from email.utils import formatdate
from http import HTTPStatus
from typing import cast

import httptools

from rillfold import limits
from rillfold.errors import RillfoldError
from rillfold.server.roshi.wire import failed

HEAD_BYTES = 256 * limits.KIB
"""A request's line and headers. A cursor with the longest member and key takes a third of it."""
BUFFERED_BYTES = 512 * limits.MIB
"""Bodies that are still arriving, on all connections together."""
CONNECTIONS = 20_000
IDLE_S = 120
"""How long a client has to begin a request, and again to finish it. Go's idle for 90 s at most."""
LINGER_S = 2
"""How long a refused request's body is read and discarded, so that its client sees the answer."""
SHUTDOWN_S = 10

JSON = b"application/json"
TEXT = b"text/plain; charset=utf-8"
_STATUS_LINES = {int(s): f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}

type Headers = dict[bytes, bytes]
type Handler = Callable[["Connection", bytes, bytes, bytes], None]
"""Takes (connection, method, target, body), and must see that `connection.respond` gets called."""
type Guard = Callable[[bytes, Headers], None]
"""Takes the method and the headers, named in lower case. It refuses with a `RillfoldError`."""


class _Refused(Exception):
    """(status, reason). Stops the parser."""


class Listener:
    def __init__(self, handle: Handler, guard: Guard) -> None:
        self.handle = handle
        self.guard = guard
        self.connections: set[Connection] = set()
        self.buffered_bytes = 0
        self.date = b""

    async def start(self, listening: socket.socket) -> None:
        self._sweep()
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            lambda: Connection(self), sock=listening, backlog=socket.SOMAXCONN
        )

    async def close(self) -> None:
        """Stops accepting, and gives the requests that have begun some time to finish."""
        self._server.close()
        for connection in list(self.connections):
            connection.finish()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + SHUTDOWN_S
        while self.connections and loop.time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        self._timer.cancel()
        for connection in list(self.connections):
            connection.transport.abort()

    def _sweep(self) -> None:
        self.date = b"Date: %b\r\n" % formatdate(usegmt=True).encode()
        for connection in list(self.connections):
            connection.tick()
        self._timer = asyncio.get_running_loop().call_later(1, self._sweep)


class Connection(asyncio.Protocol):
    """Has one request with the handler at a time, so answers keep their order."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._parser = httptools.HttpRequestParser(self)
        # The request that is arriving.
        self._arriving = False
        self._in_head = True
        self._target = b""
        self._headers: Headers = {}
        self._body: list[bytes] = []
        self._head_bytes = self._body_bytes = 0
        # Requests that have arrived: (method, target, body, whether the connection stays open).
        self._queue: deque[tuple[bytes, bytes, bytes, bool]] = deque()
        self._method = b""
        self._busy = self._dispatching = self._paused = self._client_slow = False
        self._keep_alive = True
        self._finishing = self._hung_up = False
        self._refusal: _Refused | None = None
        self._seconds_left = IDLE_S
        self._unsent_bytes = 0

    def respond(self, status: int, body: bytes, kind: bytes = JSON, headers: bytes = b"") -> None:
        self._busy = False
        self._seconds_left = IDLE_S
        if self.transport.is_closing():
            return
        last = not self._keep_alive or (self._finishing and not self._has_more())
        self._write(status, body, kind, headers + b"Connection: close\r\n" if last else headers)
        if last:
            self.transport.close()
        elif self._queue or self._refusal or self._paused:
            self._dispatch()

    def finish(self) -> None:
        """Closes once the requests that have begun are answered."""
        self._finishing = True
        if not (self._busy or self._has_more()):
            self.transport.close()

    def tick(self) -> None:
        unsent_bytes = self.transport.get_write_buffer_size()
        if self._busy or unsent_bytes != self._unsent_bytes:
            self._unsent_bytes = unsent_bytes
        elif self._seconds_left <= 0:
            self.transport.abort()
        else:
            self._seconds_left -= 1

    def _has_more(self) -> bool:
        return bool(self._queue or self._refusal or (self._arriving and not self._hung_up))

    def _write(self, status: int, body: bytes, kind: bytes, headers: bytes) -> None:
        self.transport.write(
            b"%b%b%bContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b"
            % (
                *(_STATUS_LINES[status], self._listener.date, headers, kind, len(body)),
                b"" if self._method == b"HEAD" else body,
            )
        )

    def _dispatch(self) -> None:
        if self._dispatching:
            return
        self._dispatching = True
        transport = self.transport
        while self._queue and not (self._busy or self._client_slow or transport.is_closing()):
            self._method, target, body, self._keep_alive = self._queue.popleft()
            self._busy = True
            self._listener.handle(self, self._method, target, body)
        self._dispatching = False
        if transport.is_closing():
            return
        if self._paused != bool(self._queue):
            self._paused = not self._paused
            (transport.pause_reading if self._paused else transport.resume_reading)()
        if self._refusal and not (self._busy or self._queue) and self._keep_alive:
            status, reason = self._refusal.args
            self._method, self._keep_alive, self._seconds_left = b"", False, LINGER_S
            self._write(status, failed(status, reason), JSON, b"Connection: close\r\n")
            (transport.close if self._hung_up else transport.write_eof)()

    def _feed(self, data: bytes) -> None:
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                # Java's client offers HTTP/2 unasked. The parser stops short of the body at such
                # an offer, so a new parser is given the same request without it.
                if self._headers.pop(b"upgrade", None) is None:
                    raise httptools.HttpParserError("this server is not a proxy") from None
                line = b"%b %b HTTP/1.1" % (self._parser.get_method(), self._target)
                lines = line, *map(b": ".join, self._headers.items()), b"", data[offer.args[0] :]
                data, self._target, self._headers = b"\r\n".join(lines), b"", {}
                self._parser = httptools.HttpRequestParser(self)

    def _release_body(self) -> None:
        self._listener.buffered_bytes -= self._body_bytes
        self._body_bytes = 0
        self._body = []

    # What the transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if len(self._listener.connections) >= CONNECTIONS:
            self.transport.abort()
        else:
            self._listener.connections.add(self)

    def data_received(self, data: bytes) -> None:
        if self._refusal:
            return
        began_in_head = self._in_head and self._arriving
        try:
            self._feed(data)
            if began_in_head and self._in_head and not self._queue:
                self._head_bytes += len(data)
                if self._head_bytes > HEAD_BYTES:
                    self._refusal = _Refused(431, f"A request's head may have {HEAD_BYTES} bytes.")
        except httptools.HttpParserError as error:
            self._refusal = self._refusal or _Refused(400, f"Bad HTTP: {error}")
        if self._refusal:
            self._release_body()
        self._dispatch()

    def eof_received(self) -> bool:
        self._hung_up = self._finishing = True
        return self._busy or bool(self._queue)

    def pause_writing(self) -> None:
        self._client_slow = True

    def resume_writing(self) -> None:
        self._client_slow = False
        self._dispatch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener.connections.discard(self)
        self._release_body()
        self._queue.clear()

    # What the parser calls.

    def on_url(self, part: bytes) -> None:
        if not self._arriving:
            self._arriving, self._seconds_left = True, IDLE_S
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._in_head = False
        headers = self._headers
        try:
            self._listener.guard(self._parser.get_method(), headers)
        except RillfoldError as error:
            self._refuse(error.status, str(error))
        if self._parser.should_upgrade():
            return
        if int(headers.get(b"content-length", 0)) > limits.BODY_BYTES:
            self._refuse(413, f"A request's body may have {limits.BODY_BYTES} bytes.")
        if b"expect" in headers and not (self._busy or self._queue):
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        self._body.append(part)
        self._body_bytes += len(part)
        self._listener.buffered_bytes += len(part)
        if self._body_bytes > limits.BODY_BYTES:
            self._refuse(413, f"A request's body may have {limits.BODY_BYTES} bytes.")
        if self._listener.buffered_bytes > BUFFERED_BYTES:
            self._refuse(503, "Too many large requests are arriving at once.")

    def on_message_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        self._queue.append((parser.get_method(), self._target, b"".join(self._body), keep_alive))
        self._release_body()
        self._arriving, self._in_head, self._head_bytes = False, True, 0
        self._target, self._headers = b"", {}

    def _refuse(self, status: int, reason: str) -> None:
        self._refusal = _Refused(status, reason)
        raise self._refusal
