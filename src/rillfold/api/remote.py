"""Running operations on servers, moving to the next one when one fails."""

import re
from typing import cast

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from rillfold import limits, urls
from rillfold.api import remote_transfers
from rillfold.api.backend import Backend, Options
from rillfold.api.remote_events import SILENCE_S, RemoteEvents
from rillfold.cold.transfers import Download
from rillfold.errors import Invalid, RillfoldError, SwitchedOff, TooLarge, Unavailable, by_code
from rillfold.operations.declaration import Operation
from rillfold.operations.wire import ErrorReply, HttpRequest, wire

CONNECT_TIMEOUT_S = 3.0
IDLE_CONNECTION_S = 30.0
"""Shorter than the time for which a server keeps one open."""

_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?(/[\w./~-]*)?")


class Remote(Backend):
    def __init__(self, options: Options) -> None:
        super().__init__(options.retry_s)
        self._servers = _servers(options.settings.store)
        self._preferred, self._timeout_s = 0, options.timeout_s
        key = options.settings.api_key or options.settings.read_key
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(keepalive_timeout=IDLE_CONNECTION_S),
            headers={"Authorization": f"Bearer {key.strip()}"} if key else None,
            timeout=aiohttp.ClientTimeout(
                sock_connect=min(CONNECT_TIMEOUT_S, options.timeout_s), total=options.timeout_s
            ),
        )
        # A stream holds its connection, so streams keep out of the pool that calls wait for.
        self._streams = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            headers=self._session.headers,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S, sock_read=SILENCE_S),
        )

    async def close(self) -> None:
        await super().close()
        await self._session.close()
        await self._streams.close()

    async def _attempt[Request: Struct, Reply](
        self, operation: Operation[Request, Reply], request: Request
    ) -> Reply:
        """Tries each server once, from the one that last answered."""
        encoded = wire(operation).encode(request)
        if isinstance(encoded.body, bytes) and len(encoded.body) > limits.BODY_BYTES:
            raise TooLarge(f"One call sends up to {limits.BODY_BYTES:,} bytes.")
        failures, kinds = [], set()
        first, count = self._preferred, len(self._servers)
        for index in (turn % count for turn in range(first, first + count)):
            try:
                reply = await self._ask(self._servers[index], operation, encoded)
            except SwitchedOff:
                raise
            except Unavailable as error:
                kinds.add(type(error))
                failures.append(f"{self._servers[index]}: {error}")
            else:
                self._preferred = index
                return reply
        raise (kinds.pop() if len(kinds) == 1 else Unavailable)(" ".join(failures))

    async def _ask[Request: Struct, Reply](
        self, server: str, operation: Operation[Request, Reply], request: HttpRequest
    ) -> Reply:
        url, timeout_s = URL(server + request.target, encoded=True), self._timeout_s
        try:
            if operation.unhurried:
                session = self._streams
                response = await remote_transfers.send(session, operation, url, request, timeout_s)
            else:
                response = await (self._streams if operation.events else self._session).request(
                    operation.method,
                    url,
                    headers=request.headers,
                    data=request.body,
                    allow_redirects=False,
                )
            if operation.reply is Download and response.status in (200, 206):
                return cast(Reply, await remote_transfers.download(response, timeout_s))
            if operation.events and response.ok and response.content_type == "text/event-stream":
                return cast(Reply, RemoteEvents(response, operation.events))
            async with response:
                status, body = response.status, await response.read()
        except TimeoutError as error:
            raise Unavailable("There was no answer in time.") from error
        except aiohttp.ClientError as error:
            raise Unavailable(f"{str(error) or type(error).__name__}.") from None
        try:
            if status == operation.status and not operation.events:
                return msgspec.json.decode(body, type=operation.reply)
            failure = msgspec.json.decode(body, type=ErrorReply).error
        except msgspec.DecodeError:
            kind = Unavailable if status in (429, 502, 503, 504) else RillfoldError
            raise kind(f"{server} answered {status}, and not as Rillfold does.") from None
        raise by_code(failure.code)(failure.message)


def _servers(location: str) -> list[str]:
    scheme, _, hosts = location.partition("://")
    servers = [host.strip().removeprefix(f"{scheme}://").rstrip("/") for host in hosts.split(",")]
    if not all(map(_HOST.fullmatch, servers)):
        raise Invalid("Servers are given as http://HOST:PORT,HOST:PORT, and a key as `api_key`.")
    urls.hosts(",".join(server.partition("/")[0] for server in servers), "server")
    return [f"{scheme.lower()}://{server}" for server in servers]
