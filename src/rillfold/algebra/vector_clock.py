"""Vector clocks: which of two versions came first, or that neither did."""

from collections.abc import Container
from enum import Enum

import msgspec


class Order(Enum):
    """How one clock stands to another."""

    SAME = "same"
    BEFORE = "before"
    AFTER = "after"
    CONCURRENT = "concurrent"


class VectorClock(msgspec.Struct, frozen=True, array_like=True):
    """How many changes by each node a version includes. Every method leaves the clock as it is."""

    counts: dict[str, int] = {}

    def __getitem__(self, node: str) -> int:
        return self.counts.get(node, 0)

    def __bool__(self) -> bool:
        return bool(self.counts)

    def tick(self, node: str) -> VectorClock:
        """The clock after one more change by `node`."""
        return VectorClock({**self.counts, node: self[node] + 1})

    def merge(self, other: VectorClock) -> VectorClock:
        """The earliest clock that includes both."""
        ours = self.counts
        ahead = {node: count for node, count in other.counts.items() if count > ours.get(node, 0)}
        return VectorClock(ours | ahead) if ahead else self

    def includes(self, other: VectorClock) -> bool:
        """Whether every change that `other` counts is counted here too."""
        ours = self.counts
        return all(count <= ours.get(node, 0) for node, count in other.counts.items())

    def compare(self, other: VectorClock) -> Order:
        """BEFORE if `other` includes this clock and more, AFTER for the reverse."""
        if self.counts == other.counts:
            return Order.SAME
        if self.includes(other):
            return Order.SAME if other.includes(self) else Order.AFTER
        return Order.BEFORE if other.includes(self) else Order.CONCURRENT

    def only(self, nodes: Container[str]) -> VectorClock:
        """The clock pruned to `nodes`. It no longer orders the changes that others made."""
        return VectorClock({node: count for node, count in self.counts.items() if node in nodes})
