"""One pipelined connection to Redis. hiredis packs the commands and parses the replies."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import hiredis

from rillfold.limits import MIB

QUEUE_COMMANDS = 20_000
QUEUE_BYTES = 64 * MIB
"""What may await an answer from one instance. Past either bound, commands skip it."""

Receiver: TypeAlias = Callable[[Any], None]
"""Called once, with the reply or a `Failure`."""


class Failure(Exception):
    """Why one instance did not answer one command."""


class Refusal(Failure):
    """Redis answered with an error."""


class Link(asyncio.Protocol):
    """Every caller shares the connection, so a burst of commands costs one system call."""

    def __init__(self) -> None:
        self.failure: Failure | None = None
        """Set once the link is of no more use."""
        self.answered = 0
        self._reader = hiredis.Reader(replyError=Refusal)
        self._waiting: deque[tuple[Receiver, int]] = deque()
        self._waiting_bytes = 0

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def send(self, command: bytes, receiver: Receiver) -> Failure | None:
        """Queues a command, or returns why it cannot, in which case `receiver` is not called."""
        if self.failure:
            return self.failure
        if self._transport.is_closing():
            return Failure("the connection was lost")
        if len(self._waiting) >= QUEUE_COMMANDS or self._waiting_bytes >= QUEUE_BYTES:
            return Failure("too much is already waiting for it")
        self._waiting.append((receiver, len(command)))
        self._waiting_bytes += len(command)
        self._transport.write(command)
        return None

    async def call(self, command: bytes) -> Any:
        """The reply to one command. Raises `Failure`."""
        future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        unsent = self.send(
            command, lambda reply: None if future.done() else future.set_result(reply)
        )
        reply = unsent or await future
        if isinstance(reply, Failure):
            raise type(reply)(*reply.args)
        return reply

    def fail(self, reason: str) -> None:
        """Drops the connection, and tells everyone who is waiting."""
        if self.failure is None:
            self.failure = Failure(reason)
            self._transport.abort()
            while self._waiting:
                self._waiting.popleft()[0](self.failure)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while (reply := self._reader.gets()) is not False:
                if not self._waiting:
                    self.fail(f"it said, unasked: {str(reply)[:200]}")
                    return
                if type(reply) is Refusal and str(reply).startswith("NOSCRIPT"):
                    self.fail("its scripts were flushed")  # The next connection loads them.
                    return
                receiver, size = self._waiting.popleft()
                self._waiting_bytes -= size
                self.answered += 1
                receiver(reply)
        except hiredis.ProtocolError:
            self.fail("it does not speak Redis's protocol")

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(f"the connection was lost ({exc})" if exc else "the connection was lost")
