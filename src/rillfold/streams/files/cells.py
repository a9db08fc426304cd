"""Cells whose meaning depends on their column: 1,234 and 1/12/2010 and TRUE.

They are rewritten to one plain spelling, so that the log means the same without the file. What
decides is a survey of the whole table, made only once such a cell turns up.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from rillfold.streams.files.dates import EITHER_ORDER, read_date
from rillfold.streams.files.reader import Expected

_TRUTHS = {"true", "false"}
_CAPITAL_TRUTHS = {"TRUE", "True", "FALSE", "False"}

_SPACES = " \u00a0\u202f\u2009'’"
_NUMBERS = {
    mark: re.compile(
        rf"""[-+−]?
        (\d* | [1-9]\d{{0,2}} (?P<gap>[{other}{_SPACES}]) (\d\d\d(?P=gap) | \d\d,)* \d\d\d)
        ([{mark}]\d+)? (?<=\d) ([eE][-+]?\d+)?""",
        re.ASCII | re.VERBOSE,
    )
    for mark, other in (".,", ",.")
}
"""A number under each decimal mark. Groups of two digits are the Indian lakh and crore."""

_NOT_PLAIN = re.compile(r"[^-0-9.eE\n]|\.\d\d\d(?<![\d]{4}\.\d\d\d)(?<![-\n]0\.\d\d\d)[.\n]")
"""In lines of numbers, anything that another convention could have written, 1.234 included."""

_DAY_AND_MONTH = re.compile(r"\n(\d\d?)([-/.])(\d\d?)\2\d{4}(?!\d)", re.ASCII)


@dataclass
class _Evidence:
    """What one column's cells show."""

    marks: set[str] = field(default_factory=set)
    """Decimal marks that some cell can only be read with."""
    all_numbers: bool = True
    all_truths: bool = True
    day_first: set[bool] = field(default_factory=set)

    def add(self, cells: set[str], is_number: bool, is_time: bool) -> None:
        self.all_truths = self.all_truths and all(cell.lower() in _TRUTHS for cell in cells)
        if is_time:
            for first, _, second in set(_DAY_AND_MONTH.findall(_as_lines(cells))):
                if (int(first) > 12) != (int(second) > 12):
                    self.day_first.add(int(first) > 12)
        for cell in cells:
            if not (is_number or self.all_numbers):
                break
            if not cell.isdigit():
                marks = _possible_marks(cell)
                self.all_numbers = self.all_numbers and bool(marks)
                if len(marks) == 1:
                    self.marks.update(marks)


class Respeller:
    """Rewrites the columns that a definition reads."""

    def __init__(
        self,
        names: list[str],
        expected: Expected,
        separator: str,
        all_cells: Callable[[], Iterator[list[str]]],
    ) -> None:
        """`all_cells` makes a new pass over the table, in runs of whole rows laid end to end."""
        self._names = names
        self._expected = expected
        self._separator = separator
        self._all_cells = all_cells
        self._read = [
            index
            for index, name in enumerate(names)
            if name in expected.fields or name == expected.time
        ]

    def respell(self, cells: list[str]) -> tuple[list[str], dict[int, str]]:
        """Rows laid end to end, rewritten (the same list if none is), and problems by row."""
        result, width = cells, len(self._names)
        problems: dict[int, str] = {}
        for index in self._read:
            column = cells[index::width]
            plain = self._plain(index, list(map(str.strip, column)), problems)
            if plain != column:
                result = cells.copy() if result is cells else result
                result[index::width] = plain
        return result, problems

    def _plain(self, index: int, column: list[str], problems: dict[int, str]) -> list[str]:
        name = self._names[index]
        if name == self._expected.time:
            if self._expected.time_format is None and _DAY_AND_MONTH.search(_as_lines(column)):
                return self._plain_dates(index, column)
        elif name in self._expected.numeric and _NOT_PLAIN.search(_as_lines(column)):
            column = self._plain_numbers(index, column, problems)
        if not _CAPITAL_TRUTHS.isdisjoint(column) and self._survey[index].all_truths:
            return [cell.lower() if cell in _CAPITAL_TRUTHS else cell for cell in column]
        return column

    def _plain_dates(self, index: int, column: list[str]) -> list[str]:
        orders = self._survey[index].day_first
        if len(orders) != 1:
            return column  # each value then stands by itself, and an ambiguous one is refused
        (day_first,) = orders
        plain = {cell: _iso(cell, day_first) for cell in set(column)}
        return [plain[cell] for cell in column]

    def _plain_numbers(self, index: int, column: list[str], problems: dict[int, str]) -> list[str]:
        plain = {cell: self._plain_number(index, cell) for cell in set(column)}
        for row, cell in enumerate(column):
            if plain[cell] is None:
                problems[row] = (
                    f"has {cell!r} in {self._names[index]!r}, which could be "
                    f"{_with_mark(cell, '.')} or {_with_mark(cell, ',')}, and no other number in "
                    "the file shows which; save it with decimal points and no thousands separators"
                )
        return [plain[cell] or cell for cell in column]

    def _plain_number(self, index: int, cell: str) -> str | None:
        """None if the number is ambiguous. What is no number at all is left for the caller."""
        marks = _possible_marks(cell)
        if not marks or not _NOT_PLAIN.search(f"\n{cell}\n"):
            return cell
        if len(marks) == 1 or not ("." in cell or "," in cell):
            return _with_mark(cell, marks[0])
        shown = self._survey[index].marks or self._marks_elsewhere
        if len(shown) == 1:
            return _with_mark(cell, *shown)
        # Semicolons are the habit of places that write a thousand as 1.000.
        is_usual = "." in cell and self._separator != ";" and not self._survey[index].marks
        return _with_mark(cell, ".") if is_usual else None

    @cached_property
    def _marks_elsewhere(self) -> set[str]:
        return {mark for column in self._survey if column.all_numbers for mark in column.marks}

    @cached_property
    def _survey(self) -> list[_Evidence]:
        survey = [_Evidence() for _ in self._names]
        for cells in self._all_cells():
            for index, (name, evidence) in enumerate(zip(self._names, survey, strict=True)):
                is_number, is_time = name in self._expected.numeric, name == self._expected.time
                if is_number or is_time or evidence.all_numbers or evidence.all_truths:
                    distinct = set(map(str.strip, cells[index :: len(survey)])) - {""}
                    evidence.add(distinct, is_number, is_time)
        return survey


def _as_lines(cells: Iterable[str]) -> str:
    return "\n".join(["", *cells, ""])


def _possible_marks(cell: str) -> list[str]:
    return [mark for mark, number in _NUMBERS.items() if number.fullmatch(cell)]


def _with_mark(cell: str, mark: str) -> str:
    digits = re.sub(rf"^\+|[{',' if mark == '.' else '.'}{_SPACES}]", "", cell)
    return digits.replace(",", ".").replace("−", "-")


def _iso(cell: str, day_first: bool) -> str:
    try:
        return read_date(cell, day_first).isoformat() if EITHER_ORDER.match(cell) else cell
    except ValueError:
        return cell
