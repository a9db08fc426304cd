"""Reading many keys while some of them cannot be reached."""

import time
from collections.abc import Awaitable, Callable, Sequence

from rillfold.engines.cassandra.session import Session
from rillfold.errors import Unavailable


class Attempts:
    """A read of many keys that goes on without those that fail, and keeps their names.

    Once one has failed, the read may last as long as a single request may, so that an outage costs
    one timeout however many keys there are.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._deadline = time.monotonic() + session.address.timeout_s
        self.failure: Unavailable | None = None
        self.missing: set[bytes] = set()

    async def each(
        self, groups: Sequence[Sequence[bytes]], read: Callable[[Sequence[bytes]], Awaitable[None]]
    ) -> None:
        """Reads each group of keys. One key can fail its group, so those are tried one by one."""
        alone: list[Sequence[bytes]] = []

        async def attempt(keys: Sequence[bytes]) -> None:
            if self.failure and time.monotonic() > self._deadline:
                self.missing.update(keys)
                return
            try:
                await read(keys)
            except Unavailable as error:
                self.failure = error
                if len(keys) == 1:
                    self.missing.update(keys)
                else:
                    alone.extend([key] for key in keys)

        await self._session.each(groups, attempt)
        await self._session.each(alone, attempt)

    def missing_of(self, keys: Sequence[bytes]) -> list[bytes]:
        """Those of `keys`, all different, that failed. Raises if every one did."""
        if self.failure and len(self.missing) == len(keys):
            raise self.failure
        return [key for key in keys if key in self.missing] if self.missing else []
