"""When a slow request should also go to a second node.

That gets past a node that hangs. But if all are slow, it doubles the load on a cluster that
already has too much, and so keeps it slow.
"""

HEDGE_AFTER_S = 0.2

SLOW_SHARE = 0.6
"""Of recent requests. More than one zone of three can account for."""
RECENT_REQUESTS = 32


class Hedging:
    def __init__(self) -> None:
        self.possible = False
        """Whether there is a second node."""
        self._slow_share = 0.0

    @property
    def helps(self) -> bool:
        return self.possible and self._slow_share < SLOW_SHARE

    def note(self, took_s: float) -> None:
        self._slow_share += ((took_s > HEDGE_AFTER_S) - self._slow_share) / RECENT_REQUESTS
