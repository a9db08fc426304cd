"""The ASGI application: a route for each operation, and a few of the server's own."""

import time
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from rillfold import limits
from rillfold.cold.transfers import Download, Upload
from rillfold.concurrency import compute, logger
from rillfold.errors import Overloaded, RillfoldError, TooLarge, Unavailable
from rillfold.feeds.live.events import EventStream
from rillfold.operations import all_operations
from rillfold.operations.declaration import Accepted, Operation
from rillfold.operations.degrading import Gate
from rillfold.operations.store import Store
from rillfold.operations.wire import ErrorReply, Failure, wire
from rillfold.server import cold, console, health_metrics, metrics, ofrep, openapi
from rillfold.server.access import Access
from rillfold.server.asgi import Call, Receive, Response, Send
from rillfold.server.live import send_events
from rillfold.server.overload import Shedder
from rillfold.server.routes import Routes, WrongMethod

HELD_BODY_BYTES = 8 * limits.BODY_BYTES
"""The bodies of all requests in progress. Past it, new ones are turned away for a moment."""
BYTES_PER_ITEM = 64

_encode = msgspec.json.Encoder().encode


class Route(NamedTuple):
    name: str
    handle: Callable[[Call], Awaitable[Response | EventStream | Download]]
    writes: bool = False
    gate: Gate | None = None


class Application:
    def __init__(self, store: Store, access: Access) -> None:
        self._store, self._access = store, access
        self._held_bytes = 0
        own = {"/": self._console, "/health": self._health, "/metrics": self._metrics}
        own["/openapi.json"] = self._openapi
        routes = [("GET", path, Route(h.__name__.strip("_"), h)) for path, h in own.items()]
        routes += [
            (op.method, op.path, Route(op.name, partial(self._run, op, gate), op.writes, gate))
            for op in all_operations()
            for gate in [op.gate(store)]
        ]
        evaluation = Route(ofrep.OPERATION, self._ofrep)
        routes += [("POST", path, evaluation) for path in (ofrep.PATH, ofrep.PATH + "/{key}")]
        self._uploads = {op.name for op in all_operations() if _is_upload(op)}
        self._shedder = Shedder()
        store.features.routine_s = health_metrics.PROBE_PAUSE_S
        self._routes = Routes(routes)

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        began, name = time.perf_counter(), "unknown"
        headers: dict[bytes, bytes] = dict(scope["headers"])
        chunks: list[bytes] = []
        try:
            if (path := scope["raw_path"].decode("latin-1")) != "/health":
                self._access.check(headers, writes=False)
            (name, handle, writes, gate), parameters = self._routes.find(scope["method"], path)
            if writes:
                self._access.check(headers, writes=True)
            if gate:
                self._shedder.check(gate)
            if scope["method"] != "GET" and name not in self._uploads:
                await self._receive(headers, receive, chunks)
            response = await handle(
                Call(parameters, scope["query_string"], headers, b"".join(chunks), receive)
            )
        except ConnectionAbortedError:
            return
        except Exception as error:
            response = _failure(name, error)
            if response.status == 401 and console.is_wanted(scope["raw_path"], headers):
                response = _console_page(401, *response.headers)
        finally:
            self._held_bytes -= sum(map(len, chunks))
        if isinstance(response, Download):
            _instruments(name, response.status)[0].inc()
            await cold.send_download(response, scope["method"], receive, send)
            return
        if isinstance(response, EventStream):
            _instruments(name, 200)[0].inc()
            if scope["method"] == "HEAD":
                response.close()
            await send_events(response, receive, send)
            return
        head = [
            (b"content-type", response.media_type),
            (b"content-length", b"%d" % len(response.body)),
            (b"x-content-type-options", b"nosniff"),
            *response.headers,
        ]
        await send({"type": "http.response.start", "status": response.status, "headers": head})
        await send({"type": "http.response.body", "body": response.body})
        count, duration = _instruments(name, response.status)
        count.inc()
        duration.observe(time.perf_counter() - began)

    async def _receive(
        self, headers: Mapping[bytes, bytes], receive: Receive, chunks: list[bytes]
    ) -> None:
        size, declared = 0, int(headers.get(b"content-length", 0))
        while max(size, declared) <= limits.BODY_BYTES:
            if self._held_bytes > HELD_BODY_BYTES:
                raise Overloaded("The server is busy with other large requests.")
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ConnectionAbortedError  # Half a body must not pass for a whole one.
            chunks.append(chunk := message.get("body", b""))
            size += len(chunk)
            self._held_bytes += len(chunk)
            if not message.get("more_body") and size <= limits.BODY_BYTES:
                return
        raise TooLarge(f"A request's body takes up to {limits.BODY_BYTES:,} bytes.")

    async def _run(
        self, operation: Operation[Any, Any], gate: Gate, call: Call
    ) -> Response | EventStream | Download:
        body = cold.upload(call) if operation.name in self._uploads else call.body
        decode = partial(wire(operation).decode, call.path, call.query, call.headers, body)
        request = await compute(len(call.body) // BYTES_PER_ITEM, decode)
        with gate:
            reply = await operation.run(self._store, request)
        if isinstance(reply, (EventStream, Download)):
            return reply
        if type(reply) is Accepted:
            _accepted(operation.name).inc(reply.accepted)
        return Response(_encode(reply), operation.status)

    async def _console(self, call: Call) -> Response:
        return _console_page(200)

    async def _ofrep(self, call: Call) -> Response:
        known = call.headers.get(b"if-none-match", b"")
        key = call.path.get("key")
        return await ofrep.evaluate(self._store, self._shedder, key, call.body, known)

    async def _health(self, call: Call) -> Response:
        return Response(_encode({"status": "ready"}))

    async def _metrics(self, call: Call) -> Response:
        return Response(await metrics.render(self._store), media_type=metrics.MEDIA_TYPE.encode())

    async def _openapi(self, call: Call) -> Response:
        return Response(_openapi_document())


def _is_upload(operation: Operation[Any, Any]) -> bool:
    return any(parameter.type is Upload for parameter in wire(operation).parameters)


def _console_page(status: int, *headers: tuple[bytes, bytes]) -> Response:
    body, own = console.page()
    return Response(body, status, console.MEDIA_TYPE, [*own, *headers])


@cache
def _openapi_document() -> bytes:
    return _encode(openapi.document(all_operations()))


@cache
def _instruments(operation: str, status: int) -> tuple[Any, Any]:
    return metrics.REQUESTS.labels(operation, status), metrics.DURATIONS.labels(operation)


_accepted = cache(metrics.ACCEPTED.labels)


def _failure(operation: str, error: Exception) -> Response:
    if not isinstance(error, RillfoldError) or error.status == 500:
        logger.error("%s failed", operation, exc_info=error)
    if not isinstance(error, RillfoldError):
        error = RillfoldError("Rillfold has a fault of its own. The server's log has the details.")
    headers = []
    if isinstance(error, WrongMethod):
        headers.append((b"allow", error.allowed.encode()))
    elif error.status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    elif isinstance(error, Unavailable):
        health_metrics.UNAVAILABLE.labels(operation, error.code).inc()
        headers.append((b"retry-after", b"1"))
    message = str(error).encode(errors="backslashreplace").decode()
    return Response(
        _encode(ErrorReply(Failure(error.code, message))), error.status, headers=headers
    )
