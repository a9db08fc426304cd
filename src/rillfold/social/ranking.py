"""Ordering a feed by score.

The newest items are ranked against each other as one *round*, then the next, and so on. A cursor
holds its round's ends and names the items already shown. So each page is the best of the rest by
the latest scores, and however those move, nothing is skipped or repeated.
"""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rillfold import cursors, limits
from rillfold.engines.contract import Hit, Window
from rillfold.feeds.fields import number_of, texts_of
from rillfold.feeds.reader import CursorEdge, Edge, Reader, Taken, for_cursor, from_cursor
from rillfold.feeds.types import Item
from rillfold.social import shown
from rillfold.social.reactions import Reactions
from rillfold.social.types import RankedPage, Ranking, StatWeight
from rillfold.times import duration_us, wall_us

type ReadStat = Callable[[StatWeight, list[str]], Awaitable[Mapping[str | None, float]]]
"""A metric's value for each of these tags that has one."""


class _Cursor(NamedTuple):
    below: CursorEdge
    bottom: CursorEdge | None
    """The lowest place in the round that the page stopped in, if it did."""
    shown: bytes


class Ranker:
    def __init__(self, ranking: Ranking, reactions: Reactions, read_stat: ReadStat) -> None:
        self._ranking, self._reactions, self._read_stat = ranking, reactions, read_stat
        half_life = ranking.half_life
        self._half_life_us = math.inf if half_life is None else duration_us(half_life, "half_life")
        self._now_us = wall_us()

    async def page(self, reader: Reader, limit: int, cursor: str | None) -> RankedPage:
        below: Edge | None = None
        bottom: Edge | None = None
        passed: set[bytes] = set()
        if cursor:
            top, end, packed = cursors.decode(cursor, _Cursor)
            below, passed = from_cursor(top), shown.unpack(packed)
            bottom = from_cursor(end) if end else None
        page: list[Item] = []
        while True:
            hits, items, edge = await self._round(reader, below, bottom)
            rest = [n for n, hit in enumerate(hits) if not (passed and _digest(hit) in passed)]
            ranked = await self._rank([hits[n] for n in rest], [items[n] for n in rest])
            best = [(rest[n], score) for n, score in ranked[: limit - len(page)]]
            page += [replace(items[n], score=score) for n, score in best]
            if len(best) < len(rest):
                passed.update(_digest(hits[n]) for n, _ in best)
                below, bottom = (hits[0][0], hits[0][1] + b"\0"), edge or hits[-1][:2]
                following = for_cursor(below), for_cursor(bottom), shown.pack(passed)
                return RankedPage(page, cursors.encode(following), reader.missing)
            # A round that is short before the end has passed as many muted items as a read may.
            short = not bottom and len(hits) < self._ranking.candidates
            if edge is None or len(page) == limit or short:
                after = cursors.encode((for_cursor(edge), None, b"")) if edge else None
                return RankedPage(page, after, reader.missing)
            below, bottom, passed = edge, None, set()

    async def _round(self, reader: Reader, below: Edge | None, bottom: Edge | None) -> Taken:
        taken = await reader.take(Window(self._ranking.candidates, below))
        if bottom is None:
            return taken
        # Late arrivals may have pushed some of the round's items further down.
        hits, items, edge = await reader.extend(taken, bottom, limits.GROUP_ITEMS)
        size = sum(hit[:2] >= bottom for hit in hits)
        ended = edge is None and size == len(hits)
        return Taken(hits[:size], items[:size], None if ended else max(bottom, edge or bottom))

    async def _rank(self, hits: Sequence[Hit], items: Sequence[Item]) -> list[tuple[int, float]]:
        """Each item's index and score, the highest first. Of two equals the newer goes first.

        The order goes by logarithms, since the score of an old item may round to 0.
        """
        weights, now_us = await self._weights(hits, items), self._now_us
        halvings = [max(now_us - hit[0], 0) / self._half_life_us for hit in hits]
        keys = [
            (1, math.log2(w) - h) if w > 0 else (-1, h - math.log2(-w)) if w else (0, 0.0)
            for w, h in zip(weights, halvings, strict=True)
        ]
        order = sorted(range(len(hits)), key=keys.__getitem__, reverse=True)
        return [(n, weights[n] * 0.5 ** halvings[n]) for n in order]

    async def _weights(self, hits: Sequence[Hit], items: Sequence[Item]) -> list[float]:
        ranking, size = self._ranking, len(hits)
        terms: list[tuple[float, Sequence[float]]] = []
        if ranking.reactions:
            kinds = [kind.encode() for kind in ranking.reactions]
            counts = await self._reactions.counts([(hit[1], k) for k in kinds for hit in hits])
            for n, weight in enumerate(ranking.reactions.values()):
                terms.append((weight, counts[n * size : (n + 1) * size]))
        for field, weight in ranking.fields.items():
            terms.append((weight, [_bounded(number_of(item.data, field)) for item in items]))
        for stat in ranking.stats:
            tags = texts_of(items, stat.field) if stat.field else [item.id for item in items]
            values = await self._read_stat(stat, list({tag for tag in tags if tag}))
            terms.append(
                (stat.weight, [_bounded(values.get(tag) or 0) if tag else 0 for tag in tags])
            )
        totals = [ranking.base] * size
        for weight, numbers in terms:
            totals = [total + weight * n for total, n in zip(totals, numbers, strict=True)]
        return totals


def _bounded(value: float) -> float:
    return max(-limits.NUMBER_MAGNITUDE, min(value, limits.NUMBER_MAGNITUDE))


def _digest(hit: Hit) -> bytes:
    return shown.digest(b"%d %b" % hit[:2])
