"""How far each view has folded each source of the log."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.logs.contract import Extent
from rillfold.streams.catalog import SPACE

_POSITION = b"o"
_GAP = b"g"


class Position(NamedTuple):
    offset: int = 0
    """Every record before this one is folded."""
    skipped: int = 0
    """How many of their events the view could not read."""
    region: str = ""


class Progress(NamedTuple):
    positions: dict[bytes, Position]
    """By source."""
    gap_before_us: int | None
    """If records were trimmed away unfolded, a time after the arrival of all of them."""

    def at(self, source: bytes) -> Position:
        return self.positions.get(source, Position())

    def lag(self, extents: Iterable[Extent]) -> int:
        return sum(max(0, extent.end - self.at(extent.source).offset) for extent in extents)


async def read_progress(engine: Engine, view_ids: Sequence[bytes]) -> list[Progress]:
    rows = await engine.rows.read(SPACE, [Slice(progress_row(view_id)) for view_id in view_ids])
    return [
        Progress(
            {
                column[1:]: Position(stamp, *msgspec.msgpack.decode(value))
                for column, stamp, value in columns
                if column.startswith(_POSITION) and value
            },
            max((stamp for column, stamp, _ in columns if column.startswith(_GAP)), default=None),
        )
        for columns in rows
    ]


def progress_cells(
    view_id: bytes, source: bytes, position: Position, gap_before_us: int | None
) -> list[Cell]:
    """Cells of one row, so a gap is never passed without being recorded."""
    value = msgspec.msgpack.encode(position[1:])
    row = progress_row(view_id)
    cells: list[Cell] = [(row, _POSITION + source, position.offset, value, 0)]
    if gap_before_us is not None:
        cells.append((row, _GAP + source, gap_before_us, b"", 0))
    return cells


def progress_row(view_id: bytes) -> bytes:
    return view_id + b"progress"
