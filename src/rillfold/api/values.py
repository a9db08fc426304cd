"""`db.values`."""

from collections.abc import Sequence
from typing import Any, cast

import msgspec

from rillfold.algebra.crdts import TYPES, Clock, Replicated, VectorClock, decode
from rillfold.algebra.crdts.document import Document
from rillfold.api.arguments import wire_time
from rillfold.api.backend import Backend
from rillfold.errors import Invalid
from rillfold.operations import values as ops
from rillfold.times import Time
from rillfold.values.cells import Key
from rillfold.values.changes import Action, Change, Prepared
from rillfold.values.writer import Writer

type Path = str | Sequence[str]


class AsyncValues:
    """Counters, sets, registers, flags, clocks and maps, by key.

    With a `path`, the key is a map, and the call is about a field in it. `type` picks a type other
    than the usual one, such as "g-set". Each call takes effect once, however often it is retried.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._writer = Writer(self._prepare, self._merge)

    async def get(self, key: str, type: str | None = None) -> Any:
        """The value as plain data, with sets as sorted lists.

        A key that was never written gives None or, with `type`, an empty value such as 0.
        """
        return (await self.describe(key, type)).value

    async def describe(self, key: str, type: str | None = None) -> ops.Value:
        """As `get`, with the key and the type."""
        return await self._backend.call(ops.get_value, ops.ValueRef(key, type))

    async def increment(
        self, key: str, by: int = 1, *, path: Path = (), type: str = "counter"
    ) -> None:
        """Adds a whole number, which may be negative, to a counter."""
        await self._change("increment", key, by, type, path)

    async def add(self, key: str, *elements: str, path: Path = (), type: str = "set") -> None:
        """Adds strings to a set."""
        await self._change("add", key, elements, type, path)

    async def remove(self, key: str, *elements: str, path: Path = (), type: str = "set") -> None:
        """Removes strings from a set or, with `type="map"`, fields from a map."""
        await self._change("remove", key, elements, type, path)

    async def set(
        self,
        key: str,
        value: Any,
        *,
        path: Path = (),
        type: str = "register",
        time: Time | None = None,
    ) -> None:
        """Replaces a register's value with any JSON. Of concurrent writes, the latest wins."""
        await self._change("set", key, value, type, path, time)

    async def enable(self, key: str, *, path: Path = ()) -> None:
        """Turns a flag on."""
        await self._change("enable", key, None, "flag", path)

    async def disable(self, key: str, *, path: Path = ()) -> None:
        """Turns a flag off, unless it is turned on concurrently."""
        await self._change("disable", key, None, "flag", path)

    async def tick(self, key: str, node: str) -> None:
        """Counts one more change by `node` in a vector clock."""
        await self._change("tick", key, node, "clock", ())

    async def clear(self, key: str, type: str, *, path: Path = ()) -> None:
        """Empties a value of what it holds now. Concurrent changes stay."""
        await self._change("clear", key, None, type, path)

    async def fetch[Copy: Replicated[Any]](self, key: str, kind: type[Copy]) -> Copy:
        """A copy of the value, to change offline and `merge` later. `kind` is a class: `ORSet`."""
        if kind not in TYPES.values():
            raise Invalid(f"kind is a replicated type's class, such as ORSet, not {kind!r:.60}.")
        request = ops.StateRef(key, kind.type_name)
        return cast(Copy, decode(await self._backend.call(ops.get_value_state, request)))

    async def merge(self, key: str, copy: Replicated[Any] | VectorClock) -> None:
        """Merges a copy, or a delta of one, into the stored value of its type."""
        if isinstance(vector := copy, VectorClock):
            (copy := Clock()).observe(vector)
        if not isinstance(copy, Replicated):
            raise Invalid(f"Only the types of rillfold.algebra.crdts merge, unlike {copy!r:.60}.")
        await self._backend.call(ops.merge_value, ops.MergeRequest(key, copy.document()))

    async def _change(
        self, action: Action, key: str, value: Any, kind: str, path: Path, time: Time | None = None
    ) -> None:
        steps = [path] if isinstance(path, str) else path
        target = ops.Target(key, value, kind, steps, wire_time(time))
        await self._writer.change(*ops.as_change(action, target))

    async def _prepare(self, key: Key, actor: str, changes: Sequence[Change]) -> Prepared:
        request = ops.PrepareRequest(key.name.decode(), actor, list(changes))
        return await self._backend.call(ops.prepare_changes, request)

    async def _merge(self, key: Key, delta: bytes) -> None:
        request = ops.MergeRequest(key.name.decode(), msgspec.json.decode(delta, type=Document))
        await self._backend.call(ops.merge_value, request)
