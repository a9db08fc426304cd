"""A rate limit."""

import asyncio
from time import monotonic


class Budget:
    """A token bucket that holds one second's worth. A negative rate is no limit."""

    def __init__(self, per_s: float) -> None:
        self._per_s = per_s
        self._tokens = float(per_s)
        self._filled_at = monotonic()

    def allows(self, amount: int) -> bool:
        """Spends `amount` if it is there now."""
        self._refill()
        if self._per_s >= 0 and self._tokens < amount:
            return False
        self._tokens -= amount
        return True

    async def spend(self, amount: int) -> None:
        """Spends any amount, and waits until the rate has covered it."""
        self._refill()
        self._tokens -= amount
        if self._tokens < 0 < self._per_s:
            await asyncio.sleep(-self._tokens / self._per_s)

    def _refill(self) -> None:
        now = monotonic()
        self._tokens = min(self._per_s, self._tokens + (now - self._filled_at) * self._per_s)
        self._filled_at = now
