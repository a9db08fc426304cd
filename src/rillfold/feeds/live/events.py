"""A reply that goes on: a stream of named events."""

import asyncio
from abc import ABC, abstractmethod
from typing import NamedTuple

HEARTBEAT_S = 5.0
"""How often a server shows proxies and clients that a quiet stream is alive."""


class Event(NamedTuple):
    name: str
    data: bytes
    """JSON, on one line."""


class EventStream(ABC):
    def __init__(self) -> None:
        self.ended = asyncio.Event()

    @abstractmethod
    async def receive(self) -> list[Event]:
        """The next events, once there are any. None at all means that the stream has ended."""

    def close(self) -> None:
        self.ended.set()
