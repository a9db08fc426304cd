"""What a farm counts and times, under the names that Roshi gives them."""

from collections import defaultdict, deque

KEPT_TIMINGS = 20_000
"""Per name. An exporter takes them away several times a second; without one, the oldest go."""


class Meter:
    def __init__(self) -> None:
        self.counts: defaultdict[str, int] = defaultdict(int)
        self.timings_s: defaultdict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=KEPT_TIMINGS)
        )
