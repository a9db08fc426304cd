"""`rillfold` as a drill runs it: with a clock to skew, folds to interrupt and flaws to turn on.

    python -m rillfold.drill.rigged SWITCHES serve ...

The product has no such hooks, so they are patched in here. With every switch off, they only call
what they replaced.
"""

import ctypes
import mmap
import os
import runpy
import signal
import sys
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

DOUBLED_EVERY = 5


class Switches(ctypes.Structure):
    """Memory that the drill shares with one server, and that outlives the server's restarts."""

    _fields_ = (
        ("skew_s", ctypes.c_double),
        # Each of these two goes off once, and is cleared as it does.
        ("die_in_fold", ctypes.c_bool),
        ("freeze_in_fold", ctypes.c_bool),
        ("no_position_check", ctypes.c_bool),
        ("apply_twice", ctypes.c_bool),
        ("weak_quorum", ctypes.c_bool),  # Read when the server starts.
    )

    @classmethod
    def at(cls, file: Path) -> Self:
        with file.open("a+b") as opened:
            opened.truncate(ctypes.sizeof(cls))
            return cls.from_buffer(mmap.mmap(opened.fileno(), 0))


def _rig_clock(switches: Switches) -> None:
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + int(switches.skew_s * 1e9)
    time.time = lambda: time.time_ns() / 1e9


def _rig_counters(switches: Switches) -> None:
    from rillfold.values.service import Values

    prepare, turns = Values.prepare, count()

    async def rigged(values: Values, key: Any, actor: str, wanted: Any) -> Any:
        twice = switches.apply_twice and next(turns) % DOUBLED_EVERY == 0
        return await prepare(values, key, actor, [*wanted, *wanted] if twice else wanted)

    Values.prepare = rigged  # type: ignore[method-assign, assignment]


def _rig_folds(switches: Switches) -> None:
    import numpy as np

    from rillfold.stats import fold
    from rillfold.streams.views import MetricView

    fold_view, advance, unseen, turns = MetricView.fold, fold._advance_all, fold.unseen, count()

    async def fold_then_die(*arguments: Any) -> None:
        """The view's cells are written, and its progress is not."""
        await fold_view(*arguments)
        if switches.apply_twice and next(turns) % DOUBLED_EVERY == 0:
            await fold_view(*arguments)
        if switches.die_in_fold and len(arguments[-1]):
            switches.die_in_fold = False
            os.kill(os.getpid(), signal.SIGKILL)

    def freeze_then_advance(*arguments: Any) -> Any:
        """The cells are read, and will be stale by the time that they are written."""
        if switches.freeze_in_fold:
            switches.freeze_in_fold = False
            os.kill(os.getpid(), signal.SIGSTOP)
        return advance(*arguments)

    MetricView.fold = fold_then_die  # type: ignore[method-assign, assignment]
    fold._advance_all = freeze_then_advance  # type: ignore[assignment]
    fold.unseen = lambda offsets, positions: (
        np.ones(len(offsets), bool) if switches.no_position_check else unseen(offsets, positions)
    )


def _weaken_farm() -> None:
    from rillfold.engines.farm import settings

    settings._parse_quorum = lambda text, replicas: 1
    settings.Settings.read_quorum = 1  # type: ignore[method-assign, assignment]


def _weaken_cassandra() -> None:
    import acsylla

    from rillfold.engines.cassandra import session

    levels = SimpleNamespace(**{level.name: level for level in acsylla.Consistency})
    levels.QUORUM = levels.ONE
    vars(session)["acsylla"] = SimpleNamespace(**vars(acsylla) | {"Consistency": levels})


def main() -> None:
    switches = Switches.at(Path(sys.argv.pop(1)))
    on_cassandra = any(word.startswith("cassandra://") for word in sys.argv)
    _rig_clock(switches)
    _rig_counters(switches)
    if "--log" in sys.argv:
        _rig_folds(switches)
    if switches.weak_quorum:
        _weaken_cassandra() if on_cassandra else _weaken_farm()
    runpy.run_module("rillfold", run_name="__main__")


if __name__ == "__main__":
    main()
