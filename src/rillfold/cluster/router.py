"""Consistent hashing: every member maps a key to the same member, and few keys move on a change."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from rillfold.cluster.state import ring_hash

POINTS = 128
"""Places on the ring for each node. A node's share then varies by about a tenth."""


class HashRing:
    def __init__(self, nodes: Iterable[str]) -> None:
        self.nodes = frozenset(nodes)
        self._points = sorted(
            (ring_hash(f"{node}/{point}"), node) for node in self.nodes for point in range(POINTS)
        )

    def walk(self, key: str) -> Iterator[str]:
        """Every node once: the key's owner, then those that stand in for it, in order."""
        start = bisect_left(self._points, (ring_hash(key),))
        met: set[str] = set()
        for step in range(len(self._points)):
            node = self._points[(start + step) % len(self._points)][1]
            if node not in met:
                met.add(node)
                yield node
