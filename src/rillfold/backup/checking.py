"""Refusing data that the target cannot hold, before any is written."""

from functools import partial

import msgspec

from rillfold.backup.frames import Cells, Data, Entries, GuardedRows
from rillfold.backup.types import Retry
from rillfold.engines.contract import Engine
from rillfold.errors import Conflict, TooLarge, Unsupported


class Checker:
    def __init__(self, engine: Engine, retry: Retry) -> None:
        self._engine, self._retry = engine, retry
        self._set: tuple[str, bytes] | None = None
        self._members: tuple[set[bytes], set[bytes]] = (set(), set())

    async def check(self, frame: Data) -> None:
        if isinstance(frame, Cells):
            if (limit := self._engine.capacity.value_bytes) is not None:
                size = max((len(cell[3] or b"") for cell in frame.items), default=0)
                _check_size("a value", frame.space, size, limit)
        elif isinstance(frame, Entries):
            if (cap := self._engine.capacity.set_members.get(frame.space)) is not None:
                self._count_members(frame, cap)
        elif isinstance(frame, GuardedRows):
            await self._check_guarded(frame)

    def _count_members(self, frame: Entries, cap: int) -> None:
        """Every engine scans a set's live members in one run, and likewise its deletes."""
        for key, member, _, deleted in frame.items:
            if self._set != (frame.space, key):
                self._set, self._members = (frame.space, key), (set(), set())
            self._members[deleted].add(member)
            if len(self._members[deleted]) > cap:
                raise TooLarge(
                    f"The backup has a {frame.space!r} set, {key!r:.80}, with more than the"
                    f" {cap:,} members that this store keeps. Raise `max_size` in the store's URL."
                )

    async def _check_guarded(self, frame: GuardedRows) -> None:
        try:
            guarded = self._engine.guarded
        except Unsupported as error:
            raise Unsupported(f"The backup has guarded rows, in {frame.space!r}. {error}") from None
        if (limit := self._engine.capacity.guarded_row_bytes) is not None:
            for _, row in frame.items:
                size = len(msgspec.msgpack.encode(row.columns))
                _check_size("a guarded row", frame.space, size, limit)
        keys = [key for key, _ in frame.items]
        found = await self._retry(partial(guarded.get, frame.space, keys))
        for (key, row), present in zip(frame.items, found, strict=True):
            if present.version and present != row:
                raise guarded_clash(frame.space, key)


def guarded_clash(space: str, key: bytes) -> Conflict:
    return Conflict(
        f"This store has a guarded row of its own at {key!r:.80} in {space!r}, and those do not"
        " merge. Restore into a new store."
    )


def _check_size(what: str, space: str, size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"The backup has {what} of {size:,} bytes in {space!r}, and this store takes up to"
            f" {limit:,}."
        )
