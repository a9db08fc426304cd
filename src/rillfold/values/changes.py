"""Everyday changes, described as data, and the delta that they make of a stored value."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from rillfold import checks
from rillfold.algebra.crdts import TYPES, LWWRegister, ORMap, Replicated, type_named
from rillfold.errors import Invalid
from rillfold.values.cells import Key

type Action = Literal["increment", "add", "remove", "set", "enable", "disable", "tick", "clear"]
"""Each is the name of a method of the types that take it."""

USUAL_TYPES = {
    "increment": "counter",
    "add": "set",
    "remove": "set",
    "set": "register",
    "enable": "flag",
    "disable": "flag",
    "tick": "clock",
}


class Change(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An action on a value of that type or, with a path, on a field of that type in a map."""

    action: Action
    type: str
    value: Any = None
    path: tuple[str, ...] = ()
    time_us: int | None = None


class Prepared(Struct, frozen=True):
    """A delta, and how much the value held of its actor's changes before it and with it."""

    delta: bytes
    before: int
    after: int


def checked(name: str, changes: Sequence[Change]) -> Key:
    """The value that the changes are for. Raises whatever does not depend on its state."""
    kinds = {ORMap if change.path else type_named(change.type) for change in changes}
    if len(kinds) != 1:
        raise Invalid("Changes that are prepared together must be for one type.")
    key = Key(checks.name(name, "key"), kinds.pop())
    for change in changes:
        _apply(key.kind("check"), change)
    return key


def prepare(value: Replicated[Any], actor: str, changes: Sequence[Change]) -> Prepared:
    """Changes a copy that `actor` signs for."""
    before = value.progress(actor)
    for change in changes:
        _apply(value, change)
    return Prepared(value.take_delta().encode(), before, value.progress(actor))


def _apply(value: Any, change: Change) -> None:
    action, given, kind = change.action, change.value, type_named(change.type)
    if change.path:
        for name in change.path[:-1]:
            value = value.map(name)
        value = value.field(change.path[-1], kind)
    if not _takes(kind, action):
        able = ", ".join(name for name, other in TYPES.items() if _takes(other, action))
        raise Invalid(f"A {change.type} has no {action!r}. These types do: {able}.")
    method = getattr(value, action)
    if action in ("add", "remove"):
        method(*(given if isinstance(given, list | tuple | set | frozenset) else [given]))
    elif action == "increment":
        method(1 if given is None else given)
    elif action == "set" and kind is LWWRegister:
        method(given, change.time_us)
    elif action in ("set", "tick"):
        method(given)
    elif given is None:
        method()
    else:
        raise Invalid(f"{action!r} takes no value.")


def _takes(kind: type[Replicated[Any]], action: str) -> bool:
    return hasattr(kind, action) and (kind, action) != (ORMap, "set")
