"""Where a table's header is and what parts its cells, judged from the first lines alone.

The definition has no say in this, so a file is the same rows under every definition.
"""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rillfold.errors import Invalid
from rillfold.streams.files.records import Dialect, trimmed

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 60
_SEPARATOR_LINE = re.compile(r'"?sep=([^\w"\n])"?[,;\t]*\n', re.IGNORECASE)
_STARTS_AS_NUMBER = re.compile(r"\s*[+-]?\d")


class Line(NamedTuple):
    place: int
    cells: list[str]


class Layout(NamedTuple):
    dialect: Dialect
    header: Line
    sample: list[Line]
    """The first rows that hold anything, the header and what is above it included."""


def find_layout(head: str, usual_separator: str) -> Layout | None:
    """The layout of a table that starts with `head`, or None if that has no row."""
    separators = dict.fromkeys(usual_separator + _SEPARATORS)
    if declared := _SEPARATOR_LINE.match(head):
        separators, head = {declared[1]: None}, "\n" + head[declared.end() :]
    layouts: list[Layout] = []
    for separator in separators:
        if separator not in head and separator != next(iter(separators)):
            continue
        dialect = Dialect(separator)
        sample, misquoted = _sample(head, dialect)
        if misquoted and separator == "\t":
            # Many programs write tab-separated text with no quoting, so a quote is just a quote.
            dialect = Dialect(separator, quoted=False)
            sample, _ = _sample(head, dialect)
        if sample:
            layouts.append(Layout(dialect, _find_header(sample), sample))
        elif not misquoted:
            return None
    return max(layouts, key=_fit, default=None)


def _sample(head: str, dialect: Dialect) -> tuple[list[Line], bool]:
    reader = dialect.reader(io.StringIO(head, newline="\n"))
    sample: list[Line] = []
    misquoted = False
    while len(sample) < _SAMPLE_ROWS:
        place = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            break
        except csv.Error as error:
            # `head` may well stop inside a quoted cell.
            misquoted |= "end of data" not in str(error) or not sample
            continue
        if "".join(cells).strip():
            sample.append(Line(place, cells))
    return sample, misquoted


def _find_header(sample: list[Line]) -> Line:
    """The first row, unless it is a title: short or sparse, with a full row of names below."""
    widths = Counter(len(trimmed(line.cells)) for line in sample)
    width = max(widths, key=lambda width: (widths[width], width))
    for line in islice(sample, len(sample) - 1):
        cells = trimmed(line.cells)
        filled = sum(1 for cell in cells if cell.strip())
        is_short = len(cells) < width and (filled <= 2 or cells[0].startswith("#"))
        if not is_short and filled > width / 2:
            return sample[0] if any(map(_STARTS_AS_NUMBER.match, cells)) else line
    return sample[0]


def _fit(layout: Layout) -> tuple[bool, int, int]:
    """Better if the header has several names, then if more rows agree with it, then if wider."""
    width = len(trimmed(layout.header.cells))
    agreeing = sum(
        len(trimmed(line.cells)) <= width <= len(line.cells)
        for line in layout.sample
        if line.place >= layout.header.place
    )
    return width > 1, agreeing, width if width > 1 else 0


def check_header(name: str, layout: Layout, fields: frozenset[str]) -> None:
    """Refuse a table whose header names none of `fields` when another line does."""
    wanted = set(map(_folded, fields))
    if not wanted.isdisjoint(map(_folded, layout.header.cells)):
        return
    for line in layout.sample:
        if not wanted.isdisjoint(map(_folded, line.cells)):
            if line.place < layout.header.place:
                raise Invalid(
                    f"{name}, line {line.place}, names {len(trimmed(line.cells))} of the "
                    f"{len(layout.header.cells)} columns that the rows below it have, parted by "
                    f"{layout.dialect.separator!r}. Name each, or make `sep=,` the first line."
                )
            raise Invalid(
                f"{name} seems to have its column names on line {line.place}. "
                "Remove the lines above it."
            )


def column_names(header: Sequence[str]) -> list[str]:
    """A distinct name for each column: `column_3` for a blank one, `a_2` for a second `a`."""
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    taken = set(names)
    copies: Counter[str] = Counter()
    for index, name in enumerate(names):
        copies[name] += 1
        if copies[name] > 1:
            while f"{name}_{copies[name]}" in taken:
                copies[name] += 1
            names[index] = f"{name}_{copies[name]}"
    return names


def field_names(name: str, header: Sequence[str], fields: frozenset[str]) -> list[str]:
    """`column_names`, spelled as in `fields` where only letter case or padding differs."""
    names = column_names(header)
    cells = [cell.strip() for cell in header]
    folded = list(map(_folded, header))
    rivals = Counter(map(_folded, fields))
    for field in sorted(fields):
        key = _folded(field)
        matches = [index for index, cell in enumerate(cells) if cell == field]
        if not matches and rivals[key] == 1 and field not in names:
            matches = [index for index, other in enumerate(folded) if other == key]
        if len(matches) > 1:
            raise Invalid(
                f"{name} has more than one column for the field {field!r}: columns "
                f"{matches[0] + 1} and {matches[1] + 1}. Rename one."
            )
        if matches:
            names[matches[0]] = field
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()
