"""CSV and its relatives: each row becomes an object of text cells under the header's names."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import msgspec

from rillfold import limits
from rillfold.errors import Invalid, TooLarge
from rillfold.streams.files.cells import Respeller
from rillfold.streams.files.layout import (
    Layout,
    check_header,
    column_names,
    field_names,
    find_layout,
)
from rillfold.streams.files.reader import Expected, Rows, screened
from rillfold.streams.files.records import BAD_QUOTES, Batch, read_records, trimmed
from rillfold.streams.files.source import BLOCK_BYTES, Source

_BATCH_ROWS = 2000
_HEAD_BYTES = limits.EVENT_BYTES
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d]")
_ENCODER = msgspec.json.Encoder()


class _Grid(NamedTuple):
    """Rows of equal width, laid end to end."""

    cells: list[str]
    places: list[int]
    problems: dict[int, str]

    def good_cells(self) -> list[str]:
        if not self.problems:
            return self.cells
        width = len(self.cells) // len(self.places)
        return [cell for at, cell in enumerate(self.cells) if at // width not in self.problems]


def read_table(source: Source, expected: Expected, usual_separator: str) -> Iterator[Rows]:
    head = _head(source)
    layout = find_layout(head, usual_separator)
    if layout is None:
        if '"' in head:
            raise Invalid(f"{source.name} has no header row, or leaves a quote open in it.")
        return
    check_header(source.name, layout, expected.fields)
    header = trimmed(layout.header.cells)
    names = field_names(source.name, header, expected.fields)
    as_saved, as_read = _template(column_names(header)), _template(names)
    # Every event repeats the names, so a long header must not multiply a batch's size.
    batch_rows = min(_BATCH_ROWS, BLOCK_BYTES // len(as_saved) + 1)
    respeller = Respeller(
        names,
        expected,
        layout.dialect.separator,
        lambda: map(_Grid.good_cells, _grids(source, layout, batch_rows, tracked=False)),
    )
    for grid, is_last in _marking_last(_grids(source, layout, batch_rows, tracked=True)):
        count = len(grid.places)
        events = identity = _fill(as_saved, grid.cells, count)
        cells, problems = respeller.respell(grid.cells)
        if cells is not grid.cells or as_read != as_saved:
            events = _fill(as_read, cells, count)
        if is_last and _is_total(grid.cells[-len(names) :], grid.places[-1], layout):
            problems[count - 1] = "is a row of totals, which would count everything twice"
        yield screened(events, identity, grid.places, problems | grid.problems)


def _head(source: Source) -> str:
    """The lines from which the layout is judged. Bad bytes are reported when rows are read."""
    head = b""
    for block in source.lines(_HEAD_BYTES, tracked=False):
        head += block
        if len(head) > (_HEAD_BYTES if head.isspace() else BLOCK_BYTES // 2):
            break
    if len(head) > _HEAD_BYTES and b"\n" not in head[:_HEAD_BYTES].lstrip():
        raise TooLarge(f"{source.name} has no header row in its first {_HEAD_BYTES:,} bytes.")
    return head[:_HEAD_BYTES].decode(errors="replace")


def _grids(source: Source, layout: Layout, batch_rows: int, *, tracked: bool) -> Iterator[_Grid]:
    header = trimmed(layout.header.cells)
    for rows, places in read_records(source, layout.dialect, batch_rows, tracked=tracked):
        start = bisect_right(places, layout.header.place)
        grid = _squared(Batch(rows[start:], places[start:]), header)
        if grid.places:
            yield grid


def _squared(batch: Batch, header: list[str]) -> _Grid:
    """A batch without its empty rows and repeated headers, and with its ragged rows marked."""
    width = len(header)
    if width > 1 and set(map(len, batch.rows)) == {width} and header not in batch.rows:
        cells = list(chain.from_iterable(batch.rows))
        if all(map(str.strip, cells[::width])) or all(map(str.strip, map("".join, batch.rows))):
            return _Grid(cells, batch.places, {})
    cells, places, problems = grid = _Grid([], [], {})
    for row, place in zip(*batch, strict=True):
        filled = trimmed(row)
        if not filled or (width > 1 and filled == header):
            continue
        if row is BAD_QUOTES or not len(filled) <= width <= len(row):
            problems[len(places)] = _why_ragged(row, width)
            # Squeezed into one cell, the row's text still counts towards the file's identity.
            row = [repr(row), *[""] * (width - 1)]
        cells += row[:width]
        places.append(place)
    return grid


def _why_ragged(row: list[str], width: int) -> str:
    if row is BAD_QUOTES:
        return 'has a misplaced quote; quote the whole cell, and write a quote within it as ""'
    count = len(row) if len(row) < width else len(trimmed(row))
    advice = "; quote any cell that holds the separator" if count > width else ""
    return f"has {count} {'cell' if count == 1 else 'cells'} where the header has {width}{advice}"


def _marking_last(grids: Iterator[_Grid]) -> Iterator[tuple[_Grid, bool]]:
    grid = next(grids, None)
    while grid is not None:
        following = next(grids, None)
        yield grid, following is None
        grid = following


def _is_total(row: list[str], place: int, layout: Layout) -> bool:
    """Whether a last row is a label such as "Total", new to the table, and then only numbers."""
    label, *rest = [cell.strip() for cell in row if cell.strip()]
    if not _TOTAL.fullmatch(label) or not rest or any(map(_LETTER.search, rest)):
        return False
    above = [line for line in layout.sample if layout.header.place < line.place < place]
    return bool(above) and not any(label in line.cells for line in above)


def _template(names: list[str]) -> bytes:
    keys = (_ENCODER.encode(name).replace(b"%", b"%%") for name in names)
    return b"{%b}\n" % b",".join(key + b":%b" for key in keys)


def _fill(template: bytes, cells: list[str], count: int) -> bytes:
    """JSON Lines with no object made for a row: all cells are encoded, then put in place."""
    return template * count % tuple(_ENCODER.encode_lines(cells).split(b"\n")[:-1])
