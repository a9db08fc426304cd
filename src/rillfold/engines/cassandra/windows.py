"""Reading a window of one set or of many, from logs that still hold superseded marks.

From the very top, a member's first row in the log is its winner. From anywhere else a higher row
may lie outside the window, so each hit is checked against `set_members`.

A fan-in reads a few rows of every key, many keys to a request. The last of the best `limit` hits
is then an edge that no answer lies beyond, and only the keys that stop short of it are read on.

A key may be mostly superseded rows. So once its log has proved wasteful, the reader also pages
through its members, at the same pace, and takes whichever ends first. A read thus costs a small
multiple of the lesser of the two: the log down to the last hit, or the set.
"""

import math
from collections.abc import Sequence
from contextlib import aclosing
from itertools import groupby
from typing import NamedTuple, Self

from rillfold.engines.cassandra.attempts import Attempts
from rillfold.engines.cassandra.partitions import IN_VALUES, chunks, space_prefix
from rillfold.engines.cassandra.scores import to_score
from rillfold.engines.cassandra.session import Prepared, Row, Session
from rillfold.engines.contract import Hit, Partial, Window

type Place = tuple[float, bytes]

HEAD_KEYS = 25
"""Keys in one request. Few enough that several coordinators share a fan-in."""

LOG_ROWS = 2000
"""Rows of the log in one reply."""

SPARE_ROWS = 8
"""Read beyond what is needed, so that a few deletes do not cost another request."""


class SetQueries(NamedTuple):
    heads: dict[bool, Prepared]
    """The first rows of several logs between two places, both included, by `ascending`."""
    log: dict[bool, Prepared]
    marks: Prepared
    members: Prepared

    @classmethod
    async def prepare(cls, session: Session) -> Self:
        between = "(score, member) >= (?, ?) AND (score, member) <= (?, ?)"

        async def both_ways(select: str, keys: str) -> dict[bool, Prepared]:
            return {
                ascending: await session.prepare(
                    f"SELECT {select} FROM {{keyspace}}.set_log WHERE key {keys} AND {between}"
                    f"{' ORDER BY score ASC, member ASC' * ascending} PER PARTITION LIMIT ?"
                )
                for ascending in (False, True)
            }

        members = "SELECT member, writetime(deleted), deleted FROM {keyspace}.set_members"
        return cls(
            await both_ways("score, member, deleted, key", "IN ?"),
            await both_ways("score, member, deleted", "= ?"),
            await session.prepare(f"{members} WHERE key = ? AND member IN ?"),
            await session.prepare(f"{members} WHERE key = ?"),
        )


class WindowRead:
    """One call of `select` or `merge`."""

    def __init__(
        self,
        session: Session,
        queries: SetQueries,
        space: str,
        keys: Sequence[bytes],
        window: Window,
    ) -> None:
        self._session, self._queries, self._window = session, queries, window
        self._scope = space_prefix(space)
        self._keys = list(dict.fromkeys(keys))
        self._attempts = Attempts(session)
        self._from_top = window.below is None and not window.ascending
        # Adding zero turns -0.0, which Cassandra sorts below 0.0, into 0.0.
        low, high = window.above or (-math.inf, b""), window.below or (math.inf, b"")
        self._low, self._high = (low[0] + 0.0, low[1]), (high[0] + 0.0, high[1])
        self._empty = window.limit <= 0 or self._low > self._high

    async def select(self) -> Partial[dict[bytes, list[Hit]]]:
        found: dict[bytes, list[Hit]] = {}

        async def read(keys: Sequence[bytes]) -> None:
            found[keys[0]] = [] if self._empty else await self._read_on(keys[0], [], None)

        await self._attempts.each([[key] for key in self._keys], read)
        missing = self._attempts.missing_of(self._keys)
        return Partial({key: found[key] for key in self._keys if key in found}, missing)

    async def merge(self, distinct: bool) -> Partial[list[Hit]]:
        if self._empty or not self._keys:
            return Partial([])
        limit, ascending = self._window.limit, self._window.ascending
        # Twice a key's fair share, and a row that shows where it stands.
        depth = min(limit + SPARE_ROWS, 2 * limit // len(self._keys) + 2, LOG_ROWS)
        heads = await self._heads(depth)
        hits = [hit for key, rows in heads.items() for hit in self._hits(key, rows, set())]
        hits.sort(reverse=not ascending)
        if not self._from_top:
            hits = await self._current_prefix(hits, distinct)
        best = _first(hits, limit, distinct)
        edge = best[-1][:2] if len(best) == limit else None

        def stops_short(rows: list[Row]) -> bool:
            if len(rows) < depth or edge is None:
                return len(rows) == depth
            return rows[-1][:2] < edge if ascending else rows[-1][:2] > edge

        async def read(keys: Sequence[bytes]) -> None:
            hits.extend(await self._read_on(keys[0], heads[keys[0]], edge))

        if unfinished := [[key] for key, rows in heads.items() if stops_short(rows)]:
            await self._attempts.each(unfinished, read)
            hits.sort(reverse=not ascending)
            best = _first(hits, limit, distinct)
        return Partial(best, self._attempts.missing_of(self._keys))

    async def _heads(self, depth: int) -> dict[bytes, list[Row]]:
        """The first `depth` rows of each log that has any in the window."""
        query, scope = self._queries.heads[self._window.ascending], self._scope
        heads: dict[bytes, list[Row]] = {}

        async def read(keys: Sequence[bytes]) -> None:
            partitions = [scope + key for key in keys]
            for row in await self._session.read(query, partitions, *self._low, *self._high, depth):
                heads.setdefault(row[3][len(scope) :], []).append(row)

        await self._attempts.each(list(chunks(self._keys, min(HEAD_KEYS, LOG_ROWS // depth))), read)
        return heads

    def _hits(self, key: bytes, rows: Sequence[Row], passed: set[bytes]) -> list[Hit]:
        """The rows that are live, in the window, and not known to be superseded.

        `passed` holds the members that can have no more hits. Going down, that is all it has seen.
        """
        _, below, above, ascending = self._window
        hits = []
        for row in rows:
            member = row[1]
            if member not in passed:
                if not ascending:
                    passed.add(member)
                if not row[2]:
                    hits.append((row[0], member, key))
        if below is not None:
            hits = [hit for hit in hits if hit[: len(below)] < below]
        if above is not None:
            hits = [hit for hit in hits if hit[: len(above)] > above]
        return hits

    async def _current(self, key: bytes, hits: Sequence[Hit]) -> list[Hit]:
        """Those of one key's hits that no higher mark has superseded."""
        if self._from_top:
            return list(hits)
        marks = {}
        for some in chunks(list({hit[1] for hit in hits}), IN_VALUES):
            rows = await self._session.read(self._queries.marks, self._scope + key, some)
            marks.update({member: (to_score(t), deleted) for member, t, deleted in rows})
        # A lower mark, or none, is a write that has reached only some replicas so far.
        return [hit for hit in hits if marks.get(hit[1], (-math.inf, False)) <= (hit[0], False)]

    async def _current_prefix(self, hits: list[Hit], distinct: bool) -> list[Hit]:
        """Checks sorted hits until those that pass fill the window. The rest cannot be in it."""
        limit = self._window.limit
        passed: list[Hit] = []
        unchecked: dict[bytes, list[Hit]] = {}

        async def check(keys: Sequence[bytes]) -> None:
            passed.extend(await self._current(keys[0], unchecked[keys[0]]))

        start = 0
        while start < len(hits) and len(_first(passed, limit, distinct)) < limit:
            stop = min(2 * start or limit, len(hits))
            while stop < len(hits) and hits[stop][:2] == hits[stop - 1][:2]:
                stop += 1
            unchecked.clear()
            for hit in hits[start:stop]:
                unchecked.setdefault(hit[2], []).append(hit)
            await self._attempts.each([[key] for key in unchecked], check)
            passed.sort(reverse=not self._window.ascending)
            start = stop
        return passed

    async def _read_on(self, key: bytes, head: list[Row], edge: Place | None) -> list[Hit]:
        """Up to `limit` of a key's hits that come after the rows in `head`, as far as `edge`."""
        limit, ascending = self._window.limit, self._window.ascending
        partition, query = self._scope + key, self._queries.log[ascending]
        start, stop = (self._low, self._high) if ascending else (self._high, self._low)
        stop = edge or stop
        passed: set[bytes] = set()
        self._hits(key, head, passed)
        last = head[-1][:2] if head else None
        hits: list[Hit] = []
        marks: list[Row] = []
        size = min(limit + SPARE_ROWS, LOG_ROWS)
        rows_read = 0
        async with aclosing(self._session.pages(self._queries.members, (partition,))) as members:
            while True:
                low, high = (last or start, stop) if ascending else (stop, last or start)
                page = await self._session.read(query, partition, *low, *high, size)
                rows = page[1:] if page and page[0][:2] == last else page
                hits += await self._current(key, self._hits(key, rows, passed))
                if len(hits) >= limit or len(page) < size:
                    return hits[:limit]
                last = page[-1][:2]
                rows_read += len(page)
                size = min(4 * size, LOG_ROWS)
                while len(marks) < rows_read - 2 * len(hits):
                    more, complete = await anext(members)
                    marks += more
                    if complete:
                        return (hits + self._rest(key, marks, last, stop, passed))[:limit]

    def _rest(
        self, key: bytes, marks: list[Row], last: Place, stop: Place, passed: set[bytes]
    ) -> list[Hit]:
        """The hits after `last` and as far as `stop`, given the marks of the whole set."""
        ascending = self._window.ascending
        rows = [(to_score(timestamp), member, deleted) for member, timestamp, deleted in marks]
        rows = [r for r in rows if (last < r[:2] <= stop if ascending else last > r[:2] >= stop)]
        return self._hits(key, sorted(rows, reverse=not ascending), passed)


def _first(hits: list[Hit], limit: int, distinct: bool) -> list[Hit]:
    """The first of sorted hits. With `distinct`, one for each place, under its greatest key."""
    if not distinct:
        return hits[:limit]
    places = groupby(hits, key=lambda hit: hit[:2])
    return [max(copies) for _, (_, copies) in zip(range(limit), places, strict=False)]
