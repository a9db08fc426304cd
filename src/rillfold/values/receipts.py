"""Idempotency keys: all attempts at a request agree on one delta, which is then safe to repeat.

Looking a key up and then writing it would let two servers both go ahead, and not every engine has
compare-and-set. So the attempts run Paxos, with two cells for its acceptor: the highest ballot so
far, and the proposal of the highest ballot. An attempt writes each and then checks the first.
"""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable

from rillfold.algebra.lww import Version
from rillfold.engines.contract import STAMP_MAX, Rows
from rillfold.errors import Unavailable
from rillfold.times import now_us

SPACE = "applied"
"""Sorts before the values' spaces, so a backup has no receipt without its change."""
ROUNDS = 8
FIRST_PAUSE_S = 0.005
TOKEN_BYTES = 8
"""A ballot is a stamp and a random token, which starts each cell's value and so breaks ties."""

_BALLOT, _PROPOSAL = b"b", b"p"


async def agree(rows: Rows, receipt: bytes, propose: Callable[[], Awaitable[bytes]]) -> bytes:
    """The delta for a receipt: this attempt's or another's, or b"" if it is known to be stored."""
    token, stamp, ours = os.urandom(TOKEN_BYTES), now_us(), None
    for attempt in range(ROUNDS):
        await rows.write(SPACE, [(receipt, _BALLOT, stamp, token, 0)])
        ballot, proposal = await rows.get(SPACE, [(receipt, _BALLOT), (receipt, _PROPOSAL)])
        if proposal and proposal[0] == STAMP_MAX:
            return b""
        if ballot == (stamp, token):
            delta = _delta(proposal) or (ours := ours or await propose())
            await rows.write(SPACE, [(receipt, _PROPOSAL, stamp, token + delta, 0)])
            [ballot] = await rows.get(SPACE, [(receipt, _BALLOT)])
            if ballot == (stamp, token):
                return delta
        await asyncio.sleep(random.uniform(0, FIRST_PAUSE_S * 2**attempt))
        stamp = max(now_us(), (ballot[0] if ballot else stamp) + 1)
    raise Unavailable("Other requests with this idempotency key are in progress.")


async def settle(rows: Rows, receipt: bytes) -> None:
    """Notes that the delta is stored, and lets go of the receipt's copy of it."""
    await rows.write(SPACE, [(receipt, _PROPOSAL, STAMP_MAX, b"", 0)])


def _delta(proposal: Version | None) -> bytes:
    return proposal[1][TOKEN_BYTES:] if proposal and proposal[1] else b""
