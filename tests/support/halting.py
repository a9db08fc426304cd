"""A plugin that makes a server kill or freeze itself between two steps of a commit.

A file such as `claimed.SIGSTOP` in the folder `HALTS` is an order. The first server to reach that
step takes it, and leaves a file `halted-PID`.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

from rillfold.engines.cassandra.guarded import CassandraGuardedRows
from rillfold.engines.sqlite.guarded import SqliteGuardedRows
from rillfold.records import claims, homes

FOLDER = Path(os.environ["HALTS"])


def reach(step):
    for order in FOLDER.glob(f"{step}.*"):
        with suppress(FileNotFoundError):
            order.unlink()
            (FOLDER / f"halted-{os.getpid()}").touch()
            os.kill(os.getpid(), signal.Signals[order.suffix[1:]])


def halting(swap):
    async def with_halts(self, space, *arguments):
        if space == homes.SPACE:
            reach("committing")
        swapped = await swap(self, space, *arguments)
        if swapped and space in (claims.SPACE, homes.SPACE):
            reach("claimed" if space == claims.SPACE else "committed")
        return swapped

    return with_halts


for kind in (CassandraGuardedRows, SqliteGuardedRows):
    kind.swap = halting(kind.swap)
