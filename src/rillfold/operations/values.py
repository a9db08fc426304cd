"""Operations on replicated values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from rillfold import checks, limits
from rillfold.algebra.crdts import Replicated, decode, type_named
from rillfold.algebra.crdts.document import Document
from rillfold.concurrency import compute
from rillfold.errors import Invalid, TooLarge
from rillfold.operations.declaration import Done, Message, WireTime, operation
from rillfold.operations.store import Store
from rillfold.times import now_us, to_us
from rillfold.values.cells import BYTES_PER_ITEM, Key
from rillfold.values.changes import USUAL_TYPES, Action, Change, Prepared, checked


class ValueRef(Message):
    key: str
    type: str | None = None


class StateRef(Message):
    key: str
    type: str


class Target(Message):
    """What an action is done to, and with. `path` names a field in a map, and `type` is its."""

    key: str
    value: Any = None
    type: str | None = None
    path: Sequence[str] = ()
    time: WireTime | None = None


class ChangeRequest(Message):
    action: Action
    target: Target
    idempotency_key: str | None = None


class MergeRequest(Message):
    key: str
    state: Document


class PrepareRequest(Message):
    key: str
    actor: str
    changes: list[Change]


class Value(Struct, frozen=True):
    """A key that was never written has no type and no value, unless a type was asked for."""

    key: str
    type: str | None
    value: Any


@operation("GET", "/v1/values")
async def get_value(store: Store, request: ValueRef) -> Value:
    """Read a value as plain JSON. `type` is needed only if the key was written as several."""
    name = checks.name(request.key, "key")
    types = await store.values.cells.types(name) if request.type is None else [request.type]
    if len(types) > 1:
        raise Invalid(f"{request.key!r:.60} holds several types. Name one: {', '.join(types)}.")
    if not types:
        return Value(request.key, None, None)
    value = await store.values.cells.read(Key(name, type_named(types[0])))
    return Value(request.key, types[0], _plain(value.value))


@operation("GET", "/v1/values/state")
async def get_value_state(store: Store, request: StateRef) -> Document:
    """Fetch a value's whole state, to change offline and merge later."""
    key = Key(checks.name(request.key, "key"), type_named(request.type))
    return (await store.values.cells.read(key)).document()


@operation("POST", "/v1/values/merge", body="state")
async def merge_value(store: Store, request: MergeRequest) -> Done:
    """Merge a state or a delta into the value of its type. It is safe to repeat."""
    name, size = checks.name(request.key, "key"), len(msgspec.json.encode(request.state))
    if size > 2 * limits.VALUE_BYTES:
        raise TooLarge(f"A value takes up to {limits.VALUE_BYTES:,} bytes, not {size:,}.")

    def check() -> tuple[Replicated[Any], bytes]:
        return (state := decode(request.state)), state.encode()

    state, encoded = await compute(size // BYTES_PER_ITEM, check)
    await store.values.cells.merge(Key(name, type(state)), encoded)
    return Done()


@operation("POST", "/v1/values/prepare", body="changes", writes=False)
async def prepare_changes(store: Store, request: PrepareRequest) -> Prepared:
    """Work out the delta that changes would make, for a client to merge as often as it must.

    The actor must be the client's own, and all its earlier deltas for this value must be stored.
    """
    checks.batch(request.changes, "changes")
    key = await compute(len(request.changes), partial(checked, request.key, request.changes))
    return await store.values.prepare(key, request.actor, request.changes)


@operation(
    "POST", "/v1/values/{action}", body="target", headers={"idempotency_key": "Idempotency-Key"}
)
async def change_value(store: Store, request: ChangeRequest) -> Done:
    """Change a value. Of the requests for a value with one `Idempotency-Key`, only one counts."""
    given = request.idempotency_key
    once = None if given is None else checks.name(given, "An idempotency key")
    await store.values.change(*as_change(request.action, request.target), once)
    return Done()


def as_change(action: Action, target: Target) -> tuple[Key, Change]:
    """Checks a change, and fixes its time."""
    if (kind := USUAL_TYPES.get(action) if target.type is None else target.type) is None:
        raise Invalid(f"{action!r} needs a type.")
    if not isinstance(target.path, list | tuple):
        raise Invalid(f"A path is a list of names, not {target.path!r:.60}.")
    time_us = None
    if (action, kind) == ("set", "register"):
        time_us = now_us() if target.time is None else to_us(target.time)
    elif target.time is not None:
        raise Invalid("Only setting a register takes a time.")
    change = Change(action, kind, target.value, tuple(target.path), time_us)
    return checked(target.key, [change]), change


def _plain(value: Any) -> Any:
    """JSON has no sets, so they become sorted lists."""
    if isinstance(value, dict):
        return {name: _plain(field) for name, field in value.items()}
    return sorted(value) if isinstance(value, set) else value
