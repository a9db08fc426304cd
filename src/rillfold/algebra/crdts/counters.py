"""Counters and vector clocks."""

from rillfold.algebra.crdts.base import Clearable, Replicated, in_range, is_name, names
from rillfold.algebra.crdts.state import Mark, State, Tally
from rillfold.algebra.vector_clock import VectorClock
from rillfold.errors import Invalid


class _Counter(Replicated[int]):
    @property
    def value(self) -> int:
        tallies = self._state.tallies.items()
        return sum(tally.total for (path, _), tally in tallies if path == self._path)

    def increment(self, by: int = 1) -> None:
        place = self._path, self._copy.actor
        up, down, *reset = self._state.tallies.get(place, Tally())
        if _whole_number(by):
            tally = Tally(in_range(up + max(by, 0)), in_range(down + max(-by, 0)), *reset)
            if not self.allows(place[1], tally):
                raise Invalid(f"A {self.type_name} only grows. A counter can go down too.")
            self._apply(State(tallies={place: tally}))


class GCounter(_Counter):
    """A whole number that only grows."""

    type_name = "g-counter"

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return isinstance(entry, Tally) and not any(entry[1:])


class PNCounter(_Counter, Clearable[int]):
    """A whole number that goes up and down. `clear` subtracts what this copy has seen."""

    type_name = "counter"

    def decrement(self, by: int = 1) -> None:
        self.increment(-_whole_number(by))

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return isinstance(entry, Tally)


class Clock(Replicated[dict[str, int]]):
    """A `VectorClock` as a replicated value. Only one copy at a time may tick for a node."""

    type_name = "clock"

    @property
    def value(self) -> dict[str, int]:
        return {node: mark.stamp for (_, node), mark in sorted(self._state.marks.items())}

    @property
    def vector(self) -> VectorClock:
        return VectorClock(self.value)

    def tick(self, node: str) -> None:
        [node] = names([node], "A node")
        self.observe(VectorClock({node: self._state.marks.get(((), node), Mark(0)).stamp + 1}))

    def observe(self, clock: VectorClock) -> None:
        """Moves up to include another clock."""
        counts = {node: _whole_number(clock[node]) for node in names(clock.counts, "A node")}
        self._mark({node: Mark(in_range(count)) for node, count in counts.items() if count > 0})

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return isinstance(entry, Mark) and entry == Mark(entry.stamp or 1) and is_name(name)


def _whole_number(number: object) -> int:
    if type(number) is not int:
        raise Invalid(f"Counts are whole numbers, unlike {number!r:.60}.")
    return number
