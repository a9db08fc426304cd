"""What an operation is."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints

from msgspec import Struct

from rillfold.operations.degrading import Gate
from rillfold.operations.store import Store

type Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]

type WireTime = str | int | float
"""RFC 3339, a date, or epoch seconds."""


class Message(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A request, or a part of one. A misspelt field is an error rather than a silent default."""


class Accepted(Struct, frozen=True):
    """The write is durable."""

    accepted: int


class Done(Struct, frozen=True):
    """It is done."""


@dataclass(frozen=True, eq=False)
class Operation[Request: Struct, Reply]:
    """A typed request and reply, and where the request's fields travel over HTTP.

    Those named in the path go there, `body` and `headers` go where they say, and the rest are
    query parameters. Every operation is safe to repeat once its times and keys are filled in.
    """

    run: Callable[[Store, Request], Awaitable[Reply]]
    method: Method
    path: str
    body: str | None
    headers: Mapping[str, str]
    writes: bool
    body_schema: Any
    """The type to document, if `run` checks the body itself for the sake of better messages."""
    status: int
    events: Mapping[str, Any]
    """If the reply is an `EventStream`, the type of each event's data, by the event's name."""
    unhurried: bool
    """Whether it takes as long as its blobs need, so that no timeout covers the whole call."""

    @property
    def name(self) -> str:
        return self.run.__name__

    @cached_property
    def feature(self) -> str:
        """What switches it: the first word of its module's name."""
        return self.run.__module__.rpartition(".")[2].partition("_")[0]

    def gate(self, store: Store) -> Gate:
        """Every caller's request runs inside this, which refuses it if need be."""
        return store.features.admit(self.feature, self.name, writes=self.writes)

    @cached_property
    def request(self) -> type[Request]:
        kind: type[Request] = get_type_hints(self.run)["request"]
        return kind

    @cached_property
    def reply(self) -> type[Reply]:
        kind: type[Reply] = get_type_hints(self.run)["return"]
        return kind


DECLARED: list[Operation[Any, Any]] = []


def operation[Request: Struct, Reply](
    method: Method,
    path: str,
    *,
    body: str | None = None,
    headers: Mapping[str, str] | None = None,
    writes: bool | None = None,
    body_schema: Any = None,
    status: int = 200,
    events: Mapping[str, Any] | None = None,
    unhurried: bool = False,
) -> Callable[[Callable[[Store, Request], Awaitable[Reply]]], Operation[Request, Reply]]:
    """Declares an operation. Unless told, any but a GET writes."""

    def declare(run: Callable[[Store, Request], Awaitable[Reply]]) -> Operation[Request, Reply]:
        writing = method != "GET" if writes is None else writes
        declared = Operation(
            run,
            method,
            path,
            body,
            headers or {},
            writing,
            body_schema,
            status,
            events or {},
            unhurried,
        )
        DECLARED.append(declared)
        return declared

    return declare
