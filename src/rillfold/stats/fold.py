"""Adding a run of a log to a stat.

A cell holds (position, total of its events before that position), and the higher position wins.
A fold reads the cell, adds only the events at or past its position, and writes it back even if
none was new, since the read may have found it on too few replicas. So a cell always totals a
prefix of the log: crashes, replays and two folders at once cannot count twice, and need no lock.
"""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.lww import Version
from rillfold.concurrency import compute
from rillfold.engines.contract import Cell, Engine
from rillfold.stats import layout
from rillfold.stats.grouping import Classes, Grouping, Observations, renumber
from rillfold.stats.layout import SPACE, Stat

ROUND_CELLS = 8192
"""About how many cells are in memory at once. A cell may take tens of kilobytes."""


class Run(NamedTuple):
    """A stat's observations among all the records of a source from some offset up to `end`."""

    source: bytes
    end: int
    offsets: NDArray[np.int64]
    """Of each observation's record, in order."""
    observations: Observations


async def fold(engine: Engine, stat: Stat, run: Run) -> None:
    """Every earlier record of the source must have been folded. Later ones may have been."""
    if not (size := len(run.offsets)):
        return
    floors = await layout.read_floors(engine, stat)
    classes = await compute(size, partial(Classes, stat, run.observations, floors))
    index = [e for g in stat.grains for e in layout.index_entries(stat, g, classes.buckets(g))]
    rounds = _rounds(classes.groupings(run.source))
    size <<= len(stat.by)

    # Each round is written while the next one is worked out.
    writing = asyncio.ensure_future(engine.sets.write(SPACE, index))
    try:
        while groupings := await compute(size, partial(next, rounds, None)):
            places = [place for grouping in groupings for place in grouping.places]
            stored = await engine.rows.get(SPACE, places)
            cells = await compute(
                size, partial(_advance_all, stat, run, classes, groupings, stored)
            )
            await writing
            writing = asyncio.ensure_future(engine.rows.write(SPACE, cells))
    finally:
        await writing


def _rounds(groupings: Iterator[Grouping]) -> Iterator[list[Grouping]]:
    together: list[Grouping] = []
    size = 0
    for places, cells in groupings:
        for start in range(0, len(places), ROUND_CELLS):
            stop = start + ROUND_CELLS
            part = places[start:stop]
            together.append(Grouping(part, np.where(cells < stop, cells - start, -1)))
            size += len(part)
            if size >= ROUND_CELLS:
                yield together
                together, size = [], 0
    yield together


def _advance_all(
    stat: Stat,
    run: Run,
    classes: Classes,
    groupings: Sequence[Grouping],
    stored: Sequence[Version | None],
) -> list[Cell]:
    cells: list[Cell] = []
    for grouping in groupings:
        versions = stored[len(cells) : len(cells) + len(grouping.places)]
        positions = [version[0] if version else 0 for version in versions]
        totals = [version[1] if version else None for version in versions]
        cells += [
            (key, column, max(position, run.end), total, 0)
            for (key, column), position, total in zip(
                grouping.places,
                positions,
                _advance(stat, run, classes, grouping, positions, totals),
                strict=True,
            )
        ]
    return cells


def _advance(
    stat: Stat,
    run: Run,
    classes: Classes,
    grouping: Grouping,
    positions: list[int],
    totals: list[bytes | None],
) -> Sequence[bytes | None]:
    """Each cell's total, with the observations that it has not had yet."""
    prepared, offsets = run.observations.prepared, run.offsets
    cells = grouping.cell_of_class[classes.of_observation]
    if grouping.cell_of_class.min() < 0:
        chosen = np.flatnonzero(cells >= 0)
        cells, prepared, offsets = cells[chosen], prepared[chosen], offsets[chosen]
    if max(positions) <= offsets[0]:
        return stat.aggregate.fold(totals, cells, prepared)

    new = unseen(offsets, np.array(positions)[cells])
    cells, prepared = cells[new], prepared[new]
    groups, examples = renumber(cells, len(totals))
    behind = cells[examples].tolist()
    folded = stat.aggregate.fold([totals[cell] for cell in behind], groups, prepared)
    for cell, total in zip(behind, folded, strict=True):
        totals[cell] = total
    return totals


def unseen(offsets: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The position check: which observations their cells have not had."""
    return offsets >= positions
