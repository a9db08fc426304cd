"""Reactions: votes with their counts, and lists of them by user and by item."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from rillfold import cursors
from rillfold.concurrency import Batcher, compute
from rillfold.engines.contract import Engine, Entry, Hit, Slice, Window
from rillfold.engines.purge import pages
from rillfold.errors import Unavailable
from rillfold.feeds.erasures import Erasure, Erasures, is_erasure
from rillfold.feeds.reader import CursorEdge, for_cursor, from_cursor
from rillfold.feeds.types import Tally
from rillfold.social import journal, tallies
from rillfold.social.tallies import Vote
from rillfold.social.types import Reaction, ReactionPage
from rillfold.times import EARLIEST_US, from_us

LISTS = "reacted"
"""Sets of a user's items and of an item's users, and a row of each user's kinds."""
DERIVED_SPACES = (tallies.SUMS, LISTS, journal.SPACE)
"""These follow from the votes. A copy made during writes would not, so a backup leaves them out."""

WRITE_VOTES = 2000
"""Votes that are written together: with the longest names, less than a row takes at once."""


class Reactions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._erasures = Erasures(engine.rows, tallies.VOTES)
        self._journal = journal.Journal(engine.rows, self._apply)
        self._together = Batcher(self._write_all)

    async def write(self, votes: Sequence[Vote]) -> None:
        """Calls that arrive together share their reads and writes."""
        ordered = await compute(len(votes), lambda: sorted(votes, key=tallies.leaf_of))
        for start in range(0, len(ordered), WRITE_VOTES):
            await self._together(ordered[start : start + WRITE_VOTES])

    async def counts(self, subjects: Sequence[tuple[bytes, bytes]]) -> list[int]:
        """For each (item, kind)."""
        await self._journal.finish_abandoned()
        return await tallies.counts(self._engine.rows, subjects)

    async def times(self, voters: Sequence[tuple[bytes, bytes, bytes]]) -> list[int | None]:
        """For each (item, kind, user), the time of the reaction, if there is one."""
        await self._journal.finish_abandoned()
        return await tallies.times(self._engine.rows, voters)

    async def tallies(
        self, subjects: Sequence[tuple[bytes, bytes]], viewer: bytes | None
    ) -> list[Tally]:
        counts = await self.counts(subjects)
        if viewer is None:
            return [Tally(count, False) for count in counts]
        times = await self.times([(item, kind, viewer) for item, kind in subjects])
        return [Tally(count, t is not None) for count, t in zip(counts, times, strict=True)]

    async def page(
        self,
        side: Literal["user", "item"],
        name: bytes,
        kind: bytes,
        limit: int,
        cursor: str | None,
    ) -> ReactionPage:
        await self._journal.finish_abandoned()
        window = Window(limit + 1)
        if cursor:
            window = window.after(from_cursor(*cursors.decode(cursor, tuple[CursorEdge])))
        hits = await self._listed(_list(side, name, kind), window)
        reactions = []
        for score, other, _ in hits[:limit]:
            item, user = (other, name) if side == "user" else (name, other)
            reactions.append(Reaction(item.decode(), user.decode(), kind.decode(), from_us(score)))
        more = len(hits) > limit
        return ReactionPage(reactions, cursors.encode([for_cursor(hits[-2])]) if more else None)

    async def erase(self, user: bytes, erasure: Erasure) -> None:
        """Removes a user's reactions up to a time, and keeps them from coming back."""
        await self._erasures.record(user, erasure.time_us)
        [kinds] = await self._engine.rows.read(LISTS, [Slice(user)])
        for kind, _, _ in kinds:
            window = Window(WRITE_VOTES)
            while hits := await self._listed(_list("user", user, kind), window):
                ends = [(item, erasure.removal_time(score)) for score, item, _ in hits]
                await self.write([Vote(i, kind, user, t, True) for i, t in ends if t is not None])
                window = window.after(hits[-1])

    async def rebuild(self) -> None:
        """Brings the counts and lists up to date with votes that were put straight in the store."""
        async for cells in pages(lambda cursor: self._engine.rows.scan(tallies.VOTES, cursor)):
            await self.write([tallies.vote_of(cell) for cell in cells if not is_erasure(cell[0])])

    async def _listed(self, key: bytes, window: Window) -> list[Hit]:
        hits, missing = await self._engine.sets.merge(LISTS, [key], window)
        if missing:
            raise Unavailable("The list of reactions cannot be reached.")
        return hits

    async def _write_all(self, batches: list[list[Vote]]) -> list[None]:
        votes = [vote for batch in batches for vote in batch]
        for start in range(0, len(votes), WRITE_VOTES):
            await self._journal.write(votes[start : start + WRITE_VOTES])
        return [None] * len(batches)

    async def _apply(self, votes: Sequence[Vote]) -> None:
        """An erased user's vote is stored as a removal, since some sum may count it already."""
        engine = self._engine
        erased = await self._erasures.times(vote.user for vote in votes)
        votes = [vote._replace(removed=True) if _covers(erased, vote) else vote for vote in votes]
        entries: list[Entry] = []
        for item, kind, user, time_us, removed in votes:
            entries.append((_list("user", user, kind), item, float(time_us), removed))
            entries.append((_list("item", item, kind), user, float(time_us), removed))
        kinds = {(vote.user, vote.kind, 0, b"", 0) for vote in votes if not vote.removed}
        await asyncio.gather(
            tallies.record(engine.rows, votes),
            engine.sets.write(LISTS, entries),
            engine.rows.write(LISTS, list(kinds)),
        )
        erased = await self._erasures.times(vote.user for vote in votes if not vote.removed)
        if overtaken := [vote for vote in votes if _covers(erased, vote)]:
            await self._apply(overtaken)


def _covers(erased: dict[bytes, int], vote: Vote) -> bool:
    return not vote.removed and vote.time_us <= erased.get(vote.user, EARLIEST_US - 1)


def _list(side: Literal["user", "item"], name: bytes, kind: bytes) -> bytes:
    return (b"u" if side == "user" else b"i") + kind + b"\xff" + name
