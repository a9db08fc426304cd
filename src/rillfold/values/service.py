"""Values, as the operations use them."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from rillfold.concurrency import compute
from rillfold.engines.contract import Engine
from rillfold.values import changes, receipts
from rillfold.values.cells import Cells, Key
from rillfold.values.changes import Change, Prepared
from rillfold.values.writer import Writer


class Values:
    def __init__(self, engine: Engine, identify: Callable[[], Awaitable[str]]) -> None:
        """`identify` names this region of this store, the same for all its processes."""
        self._rows = engine.rows
        self.cells = Cells(engine, identify)
        self._writer = Writer(self.prepare, self.cells.merge)

    async def prepare(self, key: Key, actor: str, wanted: Sequence[Change]) -> Prepared:
        """The delta that these changes make. Nothing is written."""
        stored = await self.cells.stored(key)
        value = await self.cells.join(key, stored, actor)
        prepared = await compute(len(wanted), partial(changes.prepare, value, actor, wanted))
        # Merging checks this too, but a delta that is refused there costs its writer an actor.
        await self.cells.check_room(key, stored, prepared.delta)
        return prepared

    async def change(self, key: Key, change: Change, idempotency_key: bytes | None = None) -> None:
        """Of the changes to a value with one idempotency key, only one takes effect."""
        if idempotency_key is None:
            return await self._writer.change(key, change)
        scoped = key.row(b"", 0) + b"\xff" + idempotency_key
        receipt = hashlib.blake2b(scoped, digest_size=16).digest()
        async with self._writer.turn(key) as turn:
            if delta := await receipts.agree(self._rows, receipt, lambda: turn.prepare([change])):
                await turn.merge(delta)
        await receipts.settle(self._rows, receipt)
        return None
