"""`db.flags` and `db.features`."""

import asyncio
import os
import socket
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from rillfold import checks, limits
from rillfold.api.backend import Backend
from rillfold.errors import Invalid, RillfoldError
from rillfold.flags.mirror import Mirror, Snapshot
from rillfold.flags.rules import as_user, compiled, texts
from rillfold.flags.types import Changes, Evaluation, Feature, Features, Flag, Switch
from rillfold.operations import features as switches
from rillfold.operations import flags as ops
from rillfold.operations.declaration import Operation

PATIENCE_S = 1.0
"""How long a call that has something to fall back on waits for the flags."""


class AsyncFlags:
    """Feature flags. A change takes effect once, however often it is retried."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._mirror = backend.store.journal.mirror if backend.store else Mirror(self._fetch)
        self._first_try: asyncio.Task[None] | None = None
        self._host = socket.gethostname()

    async def enabled(
        self,
        key: str,
        user: Any = None,
        *,
        attributes: Mapping[str, Any] | None = None,
        server: str | None = None,
        default: bool | None = None,
    ) -> bool:
        """Whether a flag is on, by this process's copy of the flags, which outlasts any outage.

        `user` is a string, a whole number or a UUID. `server` is this machine's host name unless
        given. A flag that does not exist gives `default`, or False. If the flags have never been
        reached, the answer is `default`, and without one that is an error.
        """
        if self._backend.closed:
            raise Invalid("This database is closed.")
        if not self._has_answer(default):
            await self._load(patiently=default is None)
        return self._decide(key, user, attributes, server, default)

    async def evaluate(
        self,
        key: str,
        user: Any = None,
        *,
        attributes: Mapping[str, Any] | None = None,
        server: str | None = None,
    ) -> Evaluation:
        """Asks whether a flag is on and by which rule. An unknown flag is `NotFound`."""
        given = {name: texts(value) for name, value in (attributes or {}).items()}
        request = ops.Context(key, as_user(user), server or self._host, given)
        return await self._backend.call(ops.evaluate_flag, request)

    async def set(
        self,
        key: str,
        partitions: int = 0,
        *,
        users: Collection[Any] = (),
        servers: Collection[str] = (),
        where: Mapping[str, Any] | None = None,
        description: str = "",
        note: str | None = None,
    ) -> Flag:
        """Creates a flag, or replaces all its rules. One that was turned off stays off.

        It is on for `partitions` 256ths of all users, for `users`, on `servers`, and for whoever
        has every attribute in `where`, which gives each a value or a list of them.
        """
        rules = _rules(ops.Rules(partitions, users, servers, where, description))  # type: ignore[arg-type]
        return await self._change(ops.set_flag, ops.NewRules(key, rules, **_recorded(note)))

    async def update(
        self,
        key: str,
        partitions: int | None = None,
        *,
        users: Collection[Any] | None = None,
        servers: Collection[str] | None = None,
        where: Mapping[str, Any] | None = None,
        description: str | None = None,
        note: str | None = None,
    ) -> Flag:
        """Replaces the rules that are given, and keeps the others."""
        rules = _rules(ops.Rules(partitions, users, servers, where, description))  # type: ignore[arg-type]
        return await self._change(ops.update_flag, ops.NewRules(key, rules, **_recorded(note)))

    async def off(self, key: str, *, note: str | None = None) -> Flag:
        """Turns a flag off for everyone, until `on`. Its rules are kept."""
        return await self._change(ops.turn_flag_off, ops.FlagChange(key, **_recorded(note)))

    async def on(self, key: str, *, note: str | None = None) -> Flag:
        """Lets a flag's rules decide again."""
        return await self._change(ops.turn_flag_on, ops.FlagChange(key, **_recorded(note)))

    async def delete(self, key: str, *, note: str | None = None) -> None:
        """Deletes a flag. Its history is kept."""
        await self._change(ops.delete_flag, ops.FlagChange(key, **_recorded(note)))

    async def get(self, key: str) -> Flag:
        """A flag's rules."""
        return await self._backend.call(ops.get_flag, ops.FlagRef(key))

    async def history(
        self, key: str | None = None, *, limit: int = 50, cursor: str | None = None
    ) -> Changes:
        """The changes to a flag or, without one, to all flags and switches. Newest first."""
        request = switches.FindChanges(flag=key, limit=limit, cursor=cursor)
        return await self._backend.call(switches.list_changes, request)

    async def list(self) -> ops.FlagList:
        """All flags, by key, in `flags`."""
        return await self._backend.call(ops.list_flags, ops.Listing())

    async def close(self) -> None:
        if self._first_try:
            self._first_try.cancel()
        await self._mirror.close()

    def _has_answer(self, default: bool | None) -> bool:
        if self._mirror.snapshot is not None:
            return True
        return default is not None and self._first_try is not None and self._first_try.done()

    def _decide(
        self,
        key: str,
        user: Any,
        attributes: Mapping[str, Any] | None,
        server: str | None,
        default: bool | None,
    ) -> bool:
        user, snapshot = as_user(user), self._mirror.snapshot
        if snapshot is None or (rule := snapshot.rules.get(key)) is None:
            checks.label(key, "flag")
            return bool(default)
        return rule.decide(user, server or self._host, attributes)[0]

    async def _load(self, *, patiently: bool) -> None:
        self._mirror.follow()
        if patiently:
            await self._backend.retrying(self._mirror.current)
        else:
            self._first_try = self._first_try or asyncio.create_task(self._try_refresh())
            await asyncio.shield(self._first_try)

    async def _try_refresh(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE_S):
                await self._mirror.refresh()
        except RillfoldError, TimeoutError:
            pass  # The mirror goes on trying, and logs why it fails.

    async def _fetch(self, held: Snapshot | None) -> Snapshot:
        request = ops.Listing(held.version if held else None)
        reply = await self._backend.call_once(ops.list_flags, request)
        if held and reply.flags is None:
            return held
        return Snapshot(reply.version, compiled(reply.flags or (), held.rules if held else {}))

    async def _change[Request: Struct, Reply](
        self, operation: Operation[Request, Reply], request: Request
    ) -> Reply:
        """Its own changes show in a client's copy at once."""
        reply = await self._backend.call(operation, request)
        if self._mirror.snapshot and not self._backend.store:
            await self._try_refresh()
        return reply


class AsyncFeatures:
    """Switching Rillfold's own features off, or to read-only, in every process of a store."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def view(self) -> Features:
        """Every feature's switch, and what is cut off in this process or on one server."""
        return await self._backend.call(switches.list_features, switches.AllFeatures())

    async def switch(self, name: str, to: Switch, *, note: str | None = None) -> Feature:
        """`to` is "on", "read-only" or "off". Refused callers are shown the note."""
        if to not in (positions := ("on", "read-only", "off")):
            raise Invalid(f"A switch is one of {', '.join(positions)}, not {to!r:.60}.")
        request = switches.Switching(name, switches.Position(to), **_recorded(note))
        return await self._backend.call(switches.switch_feature, request)

    async def history(
        self, name: str | None = None, *, limit: int = 50, cursor: str | None = None
    ) -> Changes:
        """The changes to a switch or, without one, to all flags and switches. Newest first."""
        request = switches.FindChanges(feature=name, limit=limit, cursor=cursor)
        return await self._backend.call(switches.list_changes, request)


def _recorded(note: str | None) -> dict[str, Any]:
    return {"note": note or None, "idempotency_key": os.urandom(16).hex()}


def _rules(given: ops.Rules) -> ops.Rules:
    """Checked as a server checks them."""
    try:
        return msgspec.json.decode(
            checks.as_json(given, "A flag", limits.FLAG_BYTES), type=ops.Rules
        )
    except msgspec.ValidationError as error:
        raise Invalid(f"A rule is not valid: {str(error).replace('`$.', '`')}.") from None
