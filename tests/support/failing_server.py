"""`rillfold`, ready to fail at the two worst points of a fold. Run as a script.

The test asks by making a file named `die` or `freeze` in the folder RILLFOLD_TEST_FAULTS, which is
removed as the fault strikes. While a file named `unchecked` is there, the position check is off.
"""

import os
import signal
from pathlib import Path

import numpy as np

from rillfold.cli import main
from rillfold.stats import fold
from rillfold.streams.views import MetricView

FAULTS = Path(os.environ["RILLFOLD_TEST_FAULTS"])
fold_view, advance_all, unseen = MetricView.fold, fold._advance_all, fold.unseen


def strike(name, number):
    if (FAULTS / name).exists():
        (FAULTS / name).unlink()
        os.kill(os.getpid(), number)


async def fold_then_die(view, destination, content, offsets):
    """The view's cells are written, and its progress is not."""
    await fold_view(view, destination, content, offsets)
    if len(offsets):
        strike("die", signal.SIGKILL)


def freeze_then_advance(*arguments):
    """The cells are read, and will be stale by the time that they are written."""
    strike("freeze", signal.SIGSTOP)
    return advance_all(*arguments)


def unseen_unless_unchecked(offsets, positions):
    unchecked = (FAULTS / "unchecked").exists()
    return np.ones(len(offsets), bool) if unchecked else unseen(offsets, positions)


MetricView.fold = fold_then_die
fold._advance_all = freeze_then_advance
fold.unseen = unseen_unless_unchecked
main()
