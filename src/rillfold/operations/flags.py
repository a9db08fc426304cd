"""Operations on flags. Reads are answered from the process's own copy, so they outlast outages."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rillfold import checks, limits
from rillfold.errors import CutOff, Invalid, TooLarge
from rillfold.flags.journal import EXISTS
from rillfold.flags.mirror import STALE_S, Snapshot
from rillfold.flags.rules import PARTITIONS, Scalar, as_user, find, texts
from rillfold.flags.types import Evaluation, Flag
from rillfold.operations.declaration import Done, Message, operation
from rillfold.operations.features import KEY_HEADER, Recorded
from rillfold.operations.store import Store

type Partitions = Annotated[int, Meta(ge=0, le=PARTITIONS)]
_EMPTY = {"partitions": 0, "users": [], "servers": [], "where": {}, "description": ""}


class Rules(Message):
    """Each rule only lets users in. `where` lets in those who have every attribute it names."""

    partitions: Partitions | None = None
    users: list[str | int] | None = None
    servers: list[str] | None = None
    where: dict[str, Scalar | list[Scalar]] | None = None
    description: str | None = None


class Listing(Message):
    version: str | None = None


class FlagRef(Message):
    key: str


class FlagChange(Recorded):
    key: str


class NewRules(FlagChange):
    rules: Rules


class Context(FlagRef):
    user: str | None = None
    server: str | None = None
    attributes: dict[str, list[str]] = msgspec.field(default_factory=dict)


class FlagList(Struct, frozen=True):
    flags: list[Flag] | None
    version: str


@operation("GET", "/v1/flags")
async def list_flags(store: Store, request: Listing) -> FlagList:
    """List the flags, by key.

    A client that polls sends the `version` that it has. `flags` is then null if nothing changed,
    and a server that has lost touch with the store answers 503, so that another is asked.
    """
    mirror = store.journal.mirror
    snapshot = await mirror.current()
    if request.version and mirror.age_s > STALE_S:
        raise CutOff(f"This server last saw the store's flags {mirror.age_s:.0f} s ago.")
    if request.version == snapshot.version:
        return FlagList(None, snapshot.version)
    return FlagList([rule.flag for rule in snapshot.rules.values()], snapshot.version)


@operation("GET", "/v1/flags/{key}")
async def get_flag(store: Store, request: FlagRef) -> Flag:
    """Fetch a flag's rules."""
    return find(
        (await store.journal.mirror.current()).rules, checks.label(request.key, "flag")
    ).flag


@operation("GET", "/v1/flags/{key}/evaluate")
async def evaluate_flag(store: Store, request: Context) -> Evaluation:
    """Tell whether a flag is on for a user, and by which rule."""
    rule = find((await store.journal.mirror.current()).rules, checks.label(request.key, "flag"))
    decision = rule.decide(as_user(request.user), request.server, request.attributes)
    return Evaluation(request.key, *decision)


@operation("PUT", "/v1/flags/{key}", body="rules", headers=KEY_HEADER)
async def set_flag(store: Store, request: NewRules) -> Flag:
    """Create a flag, or replace all its rules. One that was turned off stays off."""

    def check(before: Snapshot) -> None:
        if request.key not in before.rules and len(before.rules) >= limits.FLAGS:
            raise TooLarge(f"A store holds up to {limits.FLAGS:,} flags. Delete finished ones.")

    fields = _EMPTY | _fields(request.rules)
    checks.as_json(fields, "A flag", limits.FLAG_BYTES)
    after = await _record(store, request, "set", fields | {EXISTS: True}, check)
    return find(after.rules, request.key).flag


@operation("PATCH", "/v1/flags/{key}", body="rules", headers=KEY_HEADER)
async def update_flag(store: Store, request: NewRules) -> Flag:
    """Replace the rules that are given, and keep the others."""

    def check(before: Snapshot) -> None:
        flag = find(before.rules, request.key).flag
        kept = {name: getattr(flag, name) for name in _EMPTY}
        checks.as_json(kept | fields, "A flag", limits.FLAG_BYTES)

    if not (fields := _fields(request.rules)):
        raise Invalid(f"Give something to change: {', '.join(_EMPTY)}.")
    checks.as_json(fields, "A flag", limits.FLAG_BYTES)
    return find((await _record(store, request, "update", fields, check)).rules, request.key).flag


@operation("POST", "/v1/flags/{key}/off", headers=KEY_HEADER)
async def turn_flag_off(store: Store, request: FlagChange) -> Flag:
    """Turn a flag off for everyone, until it is turned on. Its rules are kept."""
    return find((await _record(store, request, "off", {"off": True})).rules, request.key).flag


@operation("POST", "/v1/flags/{key}/on", headers=KEY_HEADER)
async def turn_flag_on(store: Store, request: FlagChange) -> Flag:
    """Let a flag's rules decide again."""
    return find((await _record(store, request, "on", {"off": False})).rules, request.key).flag


@operation("DELETE", "/v1/flags/{key}", headers=KEY_HEADER)
async def delete_flag(store: Store, request: FlagChange) -> Done:
    """Delete a flag. Its history is kept."""
    await _record(store, request, "delete", dict.fromkeys([*_EMPTY, "off", EXISTS]))
    return Done()


async def _record(
    store: Store,
    request: FlagChange,
    action: str,
    fields: dict[str, Any],
    check: Callable[[Snapshot], object] | None = None,
) -> Snapshot:
    """Unless `check` says otherwise, the flag must exist."""
    key = checks.label(request.key, "flag")
    check = check or (lambda before: find(before.rules, key))
    return await store.journal.record("flag", key, action, fields, *request.checked(), check)


def _fields(rules: Rules) -> dict[str, Any]:
    """The rules that were given, as they are stored."""
    fields = {name: value for name in _EMPTY if (value := getattr(rules, name)) is not None}
    for name in fields.keys() & {"users", "servers"}:
        fields[name] = list(dict.fromkeys(map(as_user, fields[name])))
        if None in fields[name]:
            raise Invalid(f"`{name}` cannot hold an empty string.")
    if rules.where:
        fields["where"] = {name: texts(values) for name, values in rules.where.items()}
        for name in rules.where.keys() & {"", "targetingKey"}:
            raise Invalid(f"An attribute cannot be called {name!r}. To name users, use `users`.")
    return fields
