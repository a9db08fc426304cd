"""A hybrid logical clock."""

import threading
from collections.abc import Callable


class HybridClock:
    """Follows a wall clock in microseconds, but never repeats a value or steps back."""

    def __init__(self, wall_us: Callable[[], int]) -> None:
        self._wall_us = wall_us
        self._last_us = 0
        self._lock = threading.Lock()

    def now_us(self, count: int = 1) -> int:
        """The first of `count` successive values, none of which is given out again."""
        with self._lock:
            first_us = max(self._wall_us(), self._last_us + 1)
            self._last_us = first_us + count - 1
            return first_us
