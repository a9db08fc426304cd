"""Turning requests away before any work is spent on them, when there are too many."""

import asyncio
import time

from rillfold import limits
from rillfold.errors import Overloaded
from rillfold.operations.degrading import ALWAYS_ON, Gate

CROWD = 256
"""Requests in one turn of the event loop. Fewer are no overload, however slow one of them is."""


class Shedder:
    """Requests pile up in two places: waiting for a dependency, and waiting for the processor.

    The second queue is the event loop's own. All the requests that one turn begins had arrived
    before it, so each has waited for at least as long as the turn has lasted.
    """

    def __init__(self) -> None:
        self._crowd = 0
        self._turn_began = 0.0

    def check(self, gate: Gate) -> None:
        """What an operator needs to end an overload is never shed."""
        gate.check()
        if gate.feature in ALWAYS_ON or (gate.feature == "flags" and gate.writes):
            return
        if gate.running >= limits.RUNNING_REQUESTS:
            raise Overloaded(f"This server is already running {gate.running:,} such requests.")
        self._crowd += 1
        if self._crowd == 1:
            self._turn_began = time.monotonic()
            asyncio.get_running_loop().call_soon(self._end_turn)
        elif self._crowd > CROWD and time.monotonic() - self._turn_began > limits.QUEUE_MS / 1000:
            raise Overloaded("This server has more requests waiting than it can answer in time.")

    def _end_turn(self) -> None:
        self._crowd = 0
