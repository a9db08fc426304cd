"""Dots, which name single changes, and compact sets of them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf

type Dot = tuple[str, int]
"""(actor, n): that actor's nth change."""

type Run = tuple[int, int]
"""(first, last), both included."""


@dataclass(slots=True)
class Dots:
    """A vector clock that may have holes, so that deltas can arrive in any order."""

    runs: dict[str, tuple[Run, ...]] = field(default_factory=dict)
    """For each actor, in order, with a gap between any two."""

    def __contains__(self, dot: Dot) -> bool:
        runs = self.runs.get(dot[0], ())
        index = bisect_right(runs, (dot[1], inf))
        return index > 0 and dot[1] <= runs[index - 1][1]

    def __iter__(self) -> Iterator[Dot]:
        for actor, runs in self.runs.items():
            for first, last in runs:
                yield from ((actor, number) for number in range(first, last + 1))

    def count(self) -> int:
        return sum(last - first + 1 for runs in self.runs.values() for first, last in runs)

    def last(self, actor: str) -> int:
        return self.runs[actor][-1][1] if actor in self.runs else 0

    def add(self, actor: str, runs: Iterable[Run]) -> None:
        joined: list[Run] = []
        for first, last in sorted([*self.runs.get(actor, ()), *runs]):
            if joined and first <= joined[-1][1] + 1:
                joined[-1] = joined[-1][0], max(last, joined[-1][1])
            else:
                joined.append((first, last))
        if joined:
            self.runs[actor] = tuple(joined)

    @classmethod
    def of(cls, dots: Iterable[Dot]) -> Dots:
        by_actor: dict[str, list[Run]] = {}
        for actor, number in dots:
            by_actor.setdefault(actor, []).append((number, number))
        made = cls()
        for actor, runs in by_actor.items():
            made.add(actor, runs)
        return made
