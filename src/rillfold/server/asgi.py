"""What the server's handlers are given, and what they return."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

type Receive = Callable[[], Awaitable[Mapping[str, Any]]]
type Send = Callable[[Any], Awaitable[None]]


class Call(NamedTuple):
    path: Mapping[str, str]
    query: bytes
    headers: Mapping[bytes, bytes]
    body: bytes
    receive: Receive


class Response(NamedTuple):
    body: bytes
    status: int = 200
    media_type: bytes = b"application/json"
    headers: Sequence[tuple[bytes, bytes]] = ()
