"""Last writer wins: the two merge rules that every engine implements."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Self

type Mark = tuple[float, bool]
"""A set member's (score, deleted). The greater tuple wins, so a delete wins a tie."""

type Version = tuple[int, bytes | None]
"""A row cell's (stamp, value), where the value None is a delete."""


def cell_rank(stamp: int, value: bytes | None, expires: int = 0) -> tuple[int, int, bool, bytes]:
    """Orders the writes to one cell. The greatest wins.

    Ties fall as Cassandra's own do, so that every engine can agree with it: to the later expiry
    (0, for never, comes last), then to a delete, then to the greater bytes.
    """
    return stamp, expires, value is None, value or b""


class LWWSet[Member: Hashable]:
    """A set whose adds and removes carry a score, and may arrive in any order, any number of times.

    >>> tracks = LWWSet().add("a", 1).add("b", 2).remove("a", 3)
    >>> list(tracks.merge(LWWSet().add("a", 2)))
    ['b']
    """

    __slots__ = ("marks",)

    def __init__(self, marks: Iterable[tuple[Member, Mark]] = ()) -> None:
        winners: dict[Member, Mark] = {}
        for member, mark in marks:
            if mark[0] != mark[0]:
                raise ValueError("a score cannot be NaN")
            winners[member] = max(mark, winners.get(member, mark))
        self.marks: Mapping[Member, Mark] = winners

    def add(self, member: Member, score: float) -> Self:
        return self.merge(LWWSet([(member, (score, False))]))

    def remove(self, member: Member, score: float) -> Self:
        return self.merge(LWWSet([(member, (score, True))]))

    def merge(self, other: LWWSet[Member]) -> Self:
        return type(self)([*self.marks.items(), *other.marks.items()])

    def __contains__(self, member: Member) -> bool:
        return member in self.marks and not self.marks[member][1]

    def __iter__(self) -> Iterator[Member]:
        """The live members, highest score first."""
        live = filter(self.__contains__, self.marks)
        return iter(sorted(live, key=self.marks.__getitem__, reverse=True))

    def __len__(self) -> int:
        return sum(not deleted for _, deleted in self.marks.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LWWSet) and self.marks == other.marks

    def __repr__(self) -> str:
        return f"LWWSet({list(self.marks.items())!r})"
