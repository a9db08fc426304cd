"""Notes of the segments that are being written.

A writer that a rebuild overtakes may put back what that took out, and then die. So each write is
noted before it begins, and the segment of a note that an earlier view has left is written again.
"""

import os
import time
from typing import NamedTuple

import msgspec

from rillfold.engines.contract import Slice
from rillfold.streams import sweeper
from rillfold.streams.archive.shelf import Segment, Shelf
from rillfold.streams.catalog import SPACE
from rillfold.times import now_us

FORGOTTEN_S = 3600


class Attempt(NamedTuple):
    id: bytes
    view_id: bytes
    segment: Segment
    began_us: int


async def begin(shelf: Shelf, segment: Segment) -> Attempt:
    attempt = Attempt(os.urandom(8), shelf.view_id, segment, now_us())
    cell = (_row(shelf), attempt.id, 0, msgspec.msgpack.encode(attempt), 0)
    await shelf.engine.rows.write(SPACE, [cell])
    return attempt


async def end(shelf: Shelf, attempt: Attempt) -> None:
    cell = (_row(shelf), attempt.id, 1, None, int(time.time()) + FORGOTTEN_S)
    await shelf.engine.rows.write(SPACE, [cell])


async def abandon(shelf: Shelf, attempt: Attempt) -> None:
    """Makes it due at once. It gets a new note, since its writer may have been taken for dead."""
    due = attempt._replace(id=os.urandom(8), began_us=0)
    await shelf.engine.rows.write(SPACE, [(_row(shelf), due.id, 0, msgspec.msgpack.encode(due), 0)])
    await end(shelf, attempt)


async def abandoned(shelf: Shelf) -> list[Attempt]:
    """Those whose writers have given up, or have had their grace."""
    [columns] = await shelf.engine.rows.read(SPACE, [Slice(_row(shelf))])
    noted = (msgspec.msgpack.decode(value or b"", type=Attempt) for _, _, value in columns)
    latest_us = now_us() - sweeper.GRACE_US
    return [attempt for attempt in noted if attempt.began_us <= latest_us]


def _row(shelf: Shelf) -> bytes:
    return shelf.id + b"attempts"
