"""Delimited text as batches of cells, with the line on which each row starts."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple
lazy import _csv

from rillfold import limits
from rillfold.errors import Invalid, TooLarge
from rillfold.streams.files.reader import NOT_UTF8
from rillfold.streams.files.source import SPAN_BYTES, Source


class Dialect(NamedTuple):
    separator: str
    quoted: bool = True

    def reader(self, lines: Iterator[str]) -> _csv.Reader:
        # The limit belongs to the whole process, so it is only ever raised. Ours is `SPAN_BYTES`.
        csv.field_size_limit(max(csv.field_size_limit(), SPAN_BYTES))
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.separator, quoting=quoting, skipinitialspace=True, strict=True
        )


class Batch(NamedTuple):
    rows: list[list[str]]
    places: list[int]


BAD_QUOTES = ["\0"]
"""Stands for a line whose quotes make no sense. Test for it with `is`."""


def read_records(
    source: Source, dialect: Dialect, batch_rows: int, *, tracked: bool = True
) -> Iterator[Batch]:
    """Every row, blank ones too. A batch ends after `batch_rows`, or with its block of text."""
    place = 1
    unread = 0
    """Bytes handed to the parser since a batch last ended."""

    def texts() -> Iterator[io.StringIO]:
        nonlocal unread
        for block in source.lines(SPAN_BYTES, tracked=tracked):
            unread += len(block)
            if unread > SPAN_BYTES:
                raise TooLarge(
                    f"{source.name}, line {place}, starts a row that does not end within "
                    f"{SPAN_BYTES // limits.MIB} MiB. Is a quote left open?"
                )
            try:
                yield io.StringIO(block.decode(), newline="\n")
            except UnicodeDecodeError as error:
                line = reader.line_num + block.count(b"\n", 0, error.start) + 1
                raise Invalid(f"{source.name}, line {line}, {NOT_UTF8}.") from error

    reader = dialect.reader(chain.from_iterable(texts()))
    while True:
        rows, places = batch = Batch([], [])
        try:
            for cells in reader:
                rows.append(cells)
                places.append(place)
                place = reader.line_num + 1
                if unread or len(rows) >= batch_rows:
                    break
        except csv.Error as error:
            if reader.line_num > place:
                # Going on would drop the rows between without naming them.
                raise Invalid(
                    f"{source.name}, line {place}, opens a quote that is not closed properly."
                ) from error
            rows.append(BAD_QUOTES)
            places.append(place)
            place += 1
        if not rows:
            return
        unread = 0
        yield batch


def trimmed(cells: list[str]) -> list[str]:
    """The cells up to the last one that holds anything."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
