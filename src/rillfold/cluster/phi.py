"""The phi accrual failure detector (Hayashibara et al., 2004), with Akka's acceptable pause."""

from collections import deque
from collections.abc import Iterable
from math import exp, log, log1p, sqrt

SAMPLES = 1000
MIN_DEVIATION_S = 0.1
"""A steady network must not make the first late heartbeat look impossible."""


class PhiDetector:
    """Rates a silence by the gaps seen so far: at phi 8, one gap in 10**8 would be this long."""

    __slots__ = ("_gaps_s", "_pause_s", "_squares", "_sum")

    def __init__(self, gaps_s: Iterable[float], acceptable_pause_s: float) -> None:
        """`gaps_s` is the history to start from, and holds at least one gap."""
        self._gaps_s: deque[float] = deque()
        self._pause_s = acceptable_pause_s
        self._sum = self._squares = 0.0
        for gap_s in gaps_s:
            self.record(gap_s)

    def record(self, gap_s: float) -> None:
        """Learn the time between two heartbeats."""
        if len(self._gaps_s) == SAMPLES:
            oldest = self._gaps_s.popleft()
            self._sum -= oldest
            self._squares -= oldest * oldest
        self._gaps_s.append(gap_s)
        self._sum += gap_s
        self._squares += gap_s * gap_s

    def phi(self, silence_s: float) -> float:
        mean = self._sum / len(self._gaps_s)
        variance = self._squares / len(self._gaps_s) - mean * mean
        y = (silence_s - mean - self._pause_s) / sqrt(max(variance, MIN_DEVIATION_S**2))
        z = y * (1.5976 + 0.070566 * y * y)
        # log10(1 + e**z), a logistic stand-in for the normal tail, in a form that cannot overflow.
        return (max(z, 0.0) + log1p(exp(-abs(z)))) / log(10)
