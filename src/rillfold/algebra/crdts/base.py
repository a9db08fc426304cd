"""What all the types share: an actor, merging, deltas and encoding."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import msgspec

from rillfold import checks, limits
from rillfold.algebra.crdts.document import Document, to_document
from rillfold.algebra.crdts.dots import Dot, Dots
from rillfold.algebra.crdts.state import NUMBER_MAX, Mark, Path, State, Tally
from rillfold.errors import Invalid, TooLarge


def new_actor() -> str:
    return os.urandom(8).hex()


class _Copy:
    """One copy of a value. A map shares it with its fields."""

    __slots__ = ("_actor", "_process", "delta", "state")

    def __init__(self, state: State, actor: str | None) -> None:
        self.state, self.delta = state, State()
        self._actor, self._process = actor, os.getpid()

    @property
    def actor(self) -> str:
        if self._actor is None or self._process != os.getpid():
            self._actor, self._process = new_actor(), os.getpid()
        return self._actor


class Replicated[Value](ABC):
    """One copy of a replicated value. It is not safe to share between threads.

    Changes are signed by an actor, whose earlier changes the copy must hold, or new ones are lost.
    So every copy picks a new actor: when it is made, decoded, copied or inherited by a fork.
    Name one yourself only to make a test repeatable, or if its state is never lost or shared.
    """

    type_name: ClassVar[str]

    def __init__(self, actor: str | None = None) -> None:
        if actor is not None and len(checks.name(actor, "An actor")) > 64:
            raise TooLarge("An actor takes up to 64 bytes.")
        self._copy = _Copy(State(), actor)
        self._path: Path = ()

    @property
    @abstractmethod
    def value(self) -> Value:
        """What the copy holds, as plain data."""

    def merge(self, other: Self) -> Self:
        """A new copy with the changes of both."""
        merged = self.copy()
        merged.update(other)
        return merged

    def update(self, other: Self) -> None:
        """Merges another copy, or a delta, into this one."""
        if not isinstance(other, Replicated) or other.type_name != self.type_name:
            raise Invalid(
                f"A {self.type_name} merges only with a {self.type_name}, not {other!r:.60}."
            )
        self._whole().absorb(other._whole())

    def take_delta(self) -> Self:
        """The changes made to this copy since the last call. Deltas may arrive in any order."""
        self._whole()
        delta, self._copy.delta = self._copy.delta, State()
        return self.of(delta)

    def copy(self, actor: str | None = None) -> Self:
        return self.of(self._whole().copy(), actor)

    def progress(self, actor: str) -> int:
        """How much this copy holds of an actor's changes. Only the order has a meaning."""
        return self._whole().progress(actor)

    def document(self) -> Document:
        return to_document(self.type_name, self._whole())

    def encode(self) -> bytes:
        """The state as JSON, for `decode`. It does not say whose copy it was."""
        return msgspec.json.encode(self.document())

    @classmethod
    def of(cls, state: State, actor: str | None = None) -> Self:
        made = cls(actor)
        made._copy.state = state
        return made

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        """Whether this type's own methods could make an entry. None stands for a tag."""
        return False

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Replicated)
            and (self.type_name, self._path) == (other.type_name, other._path)
            and self._state == other._state
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self._whole().copy(),)

    def __repr__(self) -> str:
        return f"<{self.__class__.__name__} {self.value!r}>"

    @property
    def _state(self) -> State:
        return self._copy.state

    def _whole(self) -> State:
        if self._path:
            raise Invalid("A map's field is merged, copied and stored with the whole map.")
        return self._copy.state

    def _apply(self, delta: State) -> None:
        self._copy.state.absorb(delta)
        self._copy.delta.absorb(delta)

    def _retag(self, removed: Iterable[Dot], texts: Iterable[str] = ()) -> None:
        """Removes tags, and adds one for each text."""
        actor = self._copy.actor
        numbered = enumerate(texts, self._state.seen.last(actor) + 1)
        tags = {(actor, in_range(number)): (self._path, text) for number, text in numbered}
        self._apply(State(Dots.of([*removed, *tags]), tags))

    def _mark(self, marks: dict[str, Mark]) -> None:
        self._apply(State(marks={(self._path, name): mark for name, mark in marks.items()}))


class Clearable[Value](Replicated[Value]):
    """A type that can be emptied, and so can be a map's field."""

    def clear(self) -> None:
        """Cancels all that this copy has seen. Changes that it has not seen yet will stay."""
        self._apply(self._state.clearing(self._path))


def in_range(number: int) -> int:
    if number > NUMBER_MAX:
        raise TooLarge(f"A count or a stamp cannot pass {NUMBER_MAX:,}.")
    return number


def names(given: Iterable[object], what: str) -> list[str]:
    """Checks them all before any is used, and drops repeats."""
    return list(dict.fromkeys(checks.name(name, what).decode() for name in given))


def is_name(text: str) -> bool:
    return 0 < len(text.encode()) <= limits.NAME_BYTES
