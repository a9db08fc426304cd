"""Fills one window from replicas that may disagree. Pure: answers go in, questions come out."""

from collections.abc import Iterable, Mapping

from rillfold.algebra.lww import Mark
from rillfold.engines.contract import Bound, Hit, Window

ROUND_HITS = 1000
"""The most hits that one round asks for. A longer window takes several."""

type Pair = tuple[bytes, bytes]
"""(key, member)."""


class Page:
    """Each round: read `size` hits past `near`, `sift` them, look up the disputes, and `settle`.

    A full answer says nothing of what lies past its last hit. So a round keeps only what comes
    up to the nearest such end, and the next round starts there.
    """

    def __init__(self, window: Window, distinct: bool = False) -> None:
        self.window = window
        self.distinct = distinct
        self.near, self.far = window.below, window.above
        if window.ascending:
            self.near, self.far = self.far, self.near
        self.size = min(window.limit, ROUND_HITS)
        self.hits: list[Hit] = []
        self._start = self.near
        self._exhausted = False
        self._end: Bound | None = None
        self._agreed: list[Hit] = []
        self._disputed: set[Hit] = set()
        self._seen: set[Pair] = set()

    @property
    def done(self) -> bool:
        return self._exhausted or len(self.hits) >= self.window.limit

    def sift(self, groups: Iterable[list[list[Hit]]]) -> set[Pair]:
        """Takes the distinct answers for each group of keys, and returns the members in dispute."""
        agreed: list[Hit] = []
        contested = []
        for answers in groups:
            if len(answers) == 1:
                agreed += answers[0]
            else:
                contested.append(answers)
        ends = [self._cut(agreed), *(self._cut(hits) for answers in contested for hits in answers)]
        nearest = min if self.window.ascending else max
        self._end = nearest(filter(None, ends), default=None)
        self._disputed = set()
        if contested:
            for first, *others in contested:
                shared = set(first).intersection(*others)
                agreed += shared
                self._disputed |= set(first).union(*others) - shared
            agreed = list(filter(self._reached, agreed))
            self._disputed = set(filter(self._reached, self._disputed))
        self._agreed = agreed
        return {(key, member) for _, member, key in self._disputed}

    def settle(self, marks: Mapping[Pair, Mark | None]) -> None:
        """Ends the round. A disputed member that `marks` lacks could not be looked up."""
        hits = self._agreed
        for score, member, key in self._disputed:
            if (key, member) in marks:
                score, deleted = max((score, False), marks[key, member] or (score, False))
                # It may have moved since it was read, and must not vanish for that.
                hit = score, member, key
                if not deleted and self._reached(hit) and self._follows(hit, self._start):
                    hits.append(hit)
        if self._disputed or self._seen:
            newest = {(hit[2], hit[1]): hit for hit in sorted(hits)}
            hits = [hit for pair, hit in newest.items() if pair not in self._seen]
        hits = self._in_order(hits)

        self._exhausted = self._end is None
        if self.far:
            while hits and not self._precedes(hits[-1], self.far):
                hits.pop()
            self._exhausted = self._end is None or not self._precedes(self._end, self.far)
        self.hits += hits
        if hits and not self._follows(hits[0], self.near):  # It moved into an earlier round.
            self.hits = self._in_order(self.hits)
        del self.hits[self.window.limit :]
        if not self.done:
            self._seen.update((key, member) for _, member, key in hits)
            self.near = self._end
            self.size = min(2 * self.size, ROUND_HITS)

    def forget(self, keys: set[bytes]) -> None:
        """Drops the hits of unreadable keys. Goes before `settle`, which counts what is left."""
        self.hits = [hit for hit in self.hits if hit[2] not in keys]
        self._agreed = [hit for hit in self._agreed if hit[2] not in keys]
        self._disputed = {hit for hit in self._disputed if hit[2] not in keys}

    def _in_order(self, hits: list[Hit]) -> list[Hit]:
        if self.distinct:
            hits = list({hit[:2]: hit for hit in sorted(hits)}.values())
        return sorted(hits, reverse=not self.window.ascending)

    def _cut(self, hits: list[Hit]) -> Bound | None:
        """Sorts an answer and cuts it to `size`. Returns where it ends, if it is full."""
        hits.sort(reverse=not self.window.ascending)
        if not self.distinct:
            del hits[self.size :]
            return hits[-1] if len(hits) == self.size else None
        items, last = 0, None
        for index, hit in enumerate(hits):
            if hit[:2] != last:
                if items == self.size:
                    del hits[index:]
                    break
                items, last = items + 1, hit[:2]
        return last if items == self.size else None

    def _reached(self, hit: Hit) -> bool:
        return self._end is None or not self._follows(hit, self._end)

    def _follows(self, place: Bound, bound: Bound | None) -> bool:
        if bound is None:
            return True
        cut = place[: len(bound)]
        return cut > bound if self.window.ascending else cut < bound

    def _precedes(self, place: Bound, bound: Bound) -> bool:
        cut = place[: len(bound)]
        return cut < bound if self.window.ascending else cut > bound
