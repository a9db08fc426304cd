"""Authenticated frames over TCP. They are not encrypted.

A connection carries frames one way, from the member that dialled. It opens with a handshake in
which each end proves that it has the secret, without sending it:

    listener: MAGIC, nonce      dialler: nonce, proof, its address      listener: proof

A frame is a length, a payload and an HMAC of the payload and its number. The key comes from both
nonces, so a frame cannot be replayed, on this connection or another.
"""

import asyncio
import contextlib
import hmac
import logging
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import ip_address
from time import monotonic

from rillfold.cluster.messages import FRAME_BYTES
from rillfold.errors import Invalid, Unreadable
from rillfold.limits import MIB

MAGIC = b"rillfold cluster 1\n"
"""Ends in the protocol's version."""
NONCE_BYTES = 16
MAC_BYTES = 16
FRAME_OVERHEAD_BYTES = 4 + MAC_BYTES

QUEUE_BYTES = 64 * MIB
"""Unsent on one connection. Further frames are dropped, which the protocols allow for."""
HANDSHAKES = 256
"""Callers that have yet to prove themselves. One more displaces the oldest."""
HANDSHAKE_TIMEOUT_S = 5.0
IDLE_S = 30.0
"""A dialler closes a connection that it has not used for this long; a listener waits twice that."""
UNACKNOWLEDGED_MS = 10_000
"""TCP then gives up, so that a healed link does not wait out a long retransmission timer."""
REDIAL_PAUSE_S = 0.05
WARNING_PAUSE_S = 60.0

logger = logging.getLogger("rillfold.cluster")


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    plain = address.isascii() and address.isprintable() and not set(address) & set(" #/,@")
    if not (plain and 0 < len(host) <= 240 and port.isdigit() and int(port) < 65536):
        raise Invalid(f"A cluster address is HOST:PORT, which {address!r} is not.")
    return host.strip("[]"), int(port)


class _Signer:
    """Signs or checks one connection's frames, in order."""

    def __init__(self, secret: bytes, nonces: bytes) -> None:
        self._key = hmac.digest(secret, MAGIC + nonces, "sha256")
        self._frames = 0

    def sign(self, payload: bytes) -> bytes:
        self._frames += 1
        return hmac.digest(self._key, self._frames.to_bytes(8) + payload, "sha256")[:MAC_BYTES]

    def check(self, payload: bytes, mac: bytes) -> bool:
        return hmac.compare_digest(self.sign(payload), mac)

    def frame(self, payload: bytes) -> bytes:
        return b"".join((len(payload).to_bytes(4), payload, self.sign(payload)))


@dataclass(slots=True)
class _Link:
    task: asyncio.Task[None] = field(init=False)
    connection: tuple[asyncio.StreamWriter, _Signer] | None = None
    waiting: list[bytes] = field(default_factory=list)
    waiting_bytes: int = 0
    used_s: float = 0.0


class Transport:
    def __init__(
        self, secret: str, on_frame: Callable[[bytes], None], on_refused: Callable[[str], None]
    ) -> None:
        self.address = ""
        self._secret = secret.encode(errors="surrogateescape")
        self._on_frame = on_frame
        self._on_refused = on_refused
        self._server: asyncio.Server | None = None
        self._links: dict[tuple[str, bool], _Link] = {}
        self._callers: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}
        self._unproven: dict[asyncio.StreamWriter, None] = {}
        self._warned_s: dict[str, float] = {}

    async def listen(self, listen: str, advertise: str | None) -> None:
        """Bind, and set `address` to the name that others are to dial."""
        host, port = parse_address(listen)
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )
            ips = [ip_address(each[4][0]) for each in found]
            if not self._secret and not all(ip.is_loopback for ip in ips):
                raise Invalid(
                    f"Gossip on {listen} is open to the network: it needs a cluster secret."
                )
            if not advertise and any(ip.is_unspecified for ip in ips):
                raise Invalid(f"Others cannot dial {listen}: give an address to advertise as well.")
            # A name may stand for several addresses, and port 0 must still be one port.
            hosts = list(dict.fromkeys(map(str, ips)))[: None if port else 1]
            server = await asyncio.start_server(self._accept, hosts, port, start_serving=False)
        except (OSError, UnicodeError) as error:
            raise Invalid(f"Cannot listen for gossip on {listen}: {error}") from error
        port = server.sockets[0].getsockname()[1]
        self.address = advertise or f"{listen.rpartition(':')[0]}:{port}"
        self._server = server
        await server.start_serving()

    def send(self, address: str, payload: bytes, *, bulk: bool) -> None:
        """Send if possible. Bulk has its own connection, so heartbeats never queue behind it."""
        link = self._links.get((address, bulk))
        if link is None:
            link = self._links[address, bulk] = _Link()
            link.task = asyncio.create_task(self._keep(address, bulk, link))
        link.used_s = monotonic()
        if link.connection:
            writer, signer = link.connection
            if not writer.is_closing() and writer.transport.get_write_buffer_size() < QUEUE_BYTES:
                writer.write(signer.frame(payload))
        elif link.waiting_bytes < QUEUE_BYTES:
            link.waiting.append(payload)
            link.waiting_bytes += len(payload)

    def close_idle(self) -> None:
        used_s = monotonic() - IDLE_S
        for key in [key for key, link in self._links.items() if link.used_s < used_s]:
            self._links.pop(key).task.cancel()

    async def close(self) -> None:
        if self._server:
            self._server.close()
        tasks = [*(link.task for link in self._links.values()), *self._callers.values()]
        for writer in self._callers:
            writer.transport.abort()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep(self, address: str, bulk: bool, link: _Link) -> None:
        """Hold a connection. When one breaks, dial again at once: a refusal is news."""
        while True:
            try:
                await self._connect(address, link)
            except (OSError, EOFError, UnicodeError) as error:
                link.waiting, link.waiting_bytes = [], 0
                if isinstance(error, ConnectionRefusedError):
                    self._on_refused(address)
                elif isinstance(error, socket.gaierror | UnicodeError):
                    self._warn(f"The cluster address {address} does not resolve: {error}")
                await asyncio.sleep(REDIAL_PAUSE_S)
                if not link.waiting:
                    del self._links[address, bulk]
                    return

    async def _connect(self, address: str, link: _Link) -> None:
        """Returns when a working connection has ended, and raises if none could be had."""
        async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
            reader, writer = await asyncio.open_connection(*parse_address(address))
        try:
            if hasattr(socket, "TCP_USER_TIMEOUT") and not writer.is_closing():
                option = socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNACKNOWLEDGED_MS
                writer.get_extra_info("socket").setsockopt(*option)
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
                signer = await self._introduce(address, reader, writer)
            if link.waiting and not writer.is_closing():
                writer.write(b"".join(map(signer.frame, link.waiting)))
            link.waiting, link.waiting_bytes, link.connection = [], 0, (writer, signer)
            with contextlib.suppress(OSError):
                await reader.read(1)
        finally:
            link.connection = None
            writer.transport.abort()

    async def _introduce(
        self, address: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> _Signer:
        greeting = await reader.readexactly(len(MAGIC) + NONCE_BYTES)
        if not greeting.startswith(MAGIC):
            self._warn(f"{address} is not the gossip port of a compatible Rillfold.")
            raise ConnectionAbortedError
        nonce, name = secrets.token_bytes(NONCE_BYTES), self.address.encode()
        signer = _Signer(self._secret, greeting[len(MAGIC) :] + nonce)
        _write(writer, nonce + signer.sign(name) + bytes([len(name)]) + name)
        if not signer.check(b"", await reader.readexactly(MAC_BYTES)):
            self._warn(f"{address} has a different cluster secret.")
            raise ConnectionAbortedError
        return signer

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._unproven) >= HANDSHAKES:
            oldest = next(iter(self._unproven))
            del self._unproven[oldest]
            oldest.transport.abort()
        self._unproven[writer] = None
        self._callers[writer] = asyncio.create_task(self._serve(reader, writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
                signer = await self._challenge(reader, writer)
            self._unproven.pop(writer, None)
            while True:
                async with asyncio.timeout(2 * IDLE_S):
                    length = int.from_bytes(await reader.readexactly(4))
                    if length > FRAME_BYTES:
                        raise Unreadable(f"A cluster message is over {FRAME_BYTES:,} bytes.")
                    frame = await reader.readexactly(length + MAC_BYTES)
                if not signer.check(payload := frame[:length], frame[length:]):
                    raise Unreadable("A cluster message failed its authentication.")
                self._on_frame(payload)
        except Unreadable as error:
            self._warn(f"{error} Its connection was closed.")
        except OSError, EOFError:
            pass  # The dialler calls again when it has more to say.
        finally:
            self._unproven.pop(writer, None)
            del self._callers[writer]
            writer.close()

    async def _challenge(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> _Signer:
        nonce = secrets.token_bytes(NONCE_BYTES)
        _write(writer, MAGIC + nonce)
        hello = await reader.readexactly(NONCE_BYTES + MAC_BYTES + 1)
        name = await reader.readexactly(hello[-1])
        signer = _Signer(self._secret, nonce + hello[:NONCE_BYTES])
        if not signer.check(name, hello[NONCE_BYTES:-1]):
            # Zeros tell the dialler why, and give it nothing to guess the secret from.
            _write(writer, bytes(MAC_BYTES))
            raise Unreadable(f"A caller, {name[:60]!r} by its word, lacks the cluster secret.")
        _write(writer, signer.sign(b""))
        return signer

    def _warn(self, text: str) -> None:
        """Log each complaint once a minute, and no more than a few different ones."""
        now_s = monotonic()
        recent = {old: at_s for old, at_s in self._warned_s.items() if at_s > now_s}
        if text not in recent and len(recent) < 16:
            recent[text] = now_s + WARNING_PAUSE_S
            logger.warning("%s", text)
        self._warned_s = recent


def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    # uvloop raises RuntimeError on a write to a closed connection, where asyncio ignores it.
    if writer.is_closing():
        raise ConnectionResetError
    writer.write(data)
