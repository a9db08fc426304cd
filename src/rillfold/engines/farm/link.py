"""One pipelined connection to Redis. hiredis packs the commands and parses the replies."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, Self, cast

import hiredis

from rillfold.limits import MIB

QUEUE_BYTES = 64 * MIB
"""What may await an answer from one instance. Past it, commands skip the instance."""
COMMAND_COST_BYTES = 2000
"""What a waiting command counts for besides its length: about what its caller holds in memory."""

type Receiver = Callable[[Any], None]
"""Called once, with the reply or a `Failure`."""


class Failure(Exception):
    """Why one instance did not answer one command."""


class Refusal(Failure):
    """Redis answered with an error."""


class Pipeline(bytes):
    """Several commands, answered together as [the last reply, [the earlier replies]]."""

    earlier: int

    @classmethod
    def of(cls, commands: list[bytes]) -> Self:
        pipeline = cls(b"".join(commands))
        pipeline.earlier = len(commands) - 1
        return pipeline


class Link(asyncio.Protocol):
    """Every caller shares the connection, and Redis answers in the order asked."""

    def __init__(self) -> None:
        self.failure: Failure | None = None
        """Set once the link is of no more use."""
        self.ended = asyncio.get_running_loop().create_future()
        self.heard_at = 0.0
        self.backlog_bytes = 0
        self._reader = hiredis.Reader(replyError=Refusal)
        self._waiting: deque[tuple[Receiver, int]] = deque()
        self._unsent: list[bytes] | None = None

    def send(self, command: bytes, receiver: Receiver) -> Failure | None:
        """Queues a command, or returns why it cannot, in which case `receiver` is not called."""
        if self.failure:
            return self.failure
        if self._transport.is_closing():
            return Failure("the connection was lost")
        if self.backlog_bytes >= QUEUE_BYTES:
            return Failure("too much is already waiting for it")
        if self._unsent is not None:
            self._unsent.append(command)
        elif self._waiting:  # Under load, the commands of one turn of the loop leave together.
            self._unsent = [command]
            asyncio.get_running_loop().call_soon(self._flush)
        else:
            self._transport.write(command)
        if type(command) is Pipeline:
            earlier: list[Any] = []
            self._waiting += [(earlier.append, 0)] * command.earlier
            receiver = partial(_assemble, receiver, earlier)
        cost = len(command) + COMMAND_COST_BYTES
        self._waiting.append((receiver, cost))
        self.backlog_bytes += cost
        return None

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, None
        if unsent and not self._transport.is_closing():
            self._transport.write(b"".join(unsent))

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
            self.ended.set_result(None)
            self._transport.abort()
            while self._waiting:
                self._waiting.popleft()[0](self.failure)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.heard_at = monotonic()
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
                self.backlog_bytes -= size
                receiver(reply)
        except hiredis.ProtocolError:
            self.fail("it does not speak Redis's protocol")

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(f"the connection was lost ({exc})" if exc else "the connection was lost")


def _assemble(receiver: Receiver, earlier: list[Any], last: Any) -> None:
    if isinstance(last, Failure):
        receiver(last)
    elif Refusal in map(type, earlier):
        receiver(next(reply for reply in earlier if type(reply) is Refusal))
    else:
        receiver([last, earlier])
