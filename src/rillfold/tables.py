"""Values, tables and bars as text for people."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import msgspec

BLANK = ""
PLOT_WIDTH = 40
_EIGHTHS = " ▏▎▍▌▋▊▉"


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if type(value) is int or type(value) is float:
        return f"{value:,}" if type(value) is int else f"{value:,.10g}"
    return printable(value if isinstance(value, str) else msgspec.json.encode(value).decode())


def table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """Its lines, the header first. Columns of numbers are aligned right."""
    lines = [[cell(value) for value in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    numeric = [_numbers(column) for column in zip(*rows, strict=True)] or [False] * len(headers)
    return [
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in lines
    ]


def bars(values: Sequence[Any]) -> list[str]:
    """A bar for each value, from zero or from the lowest if that is negative."""
    if not _numbers(values):
        return [""] * len(values)
    known = [value for value in values if value is not None]
    low = min(0, *known)
    scale = 8 * PLOT_WIDTH / (max(0, *known) - low or 1)
    lengths = (0 if value is None else round((value - low) * scale) for value in values)
    return [("█" * (length // 8) + _EIGHTHS[length % 8]).rstrip() for length in lengths]


def _numbers(values: Collection[Any]) -> bool:
    kinds = {type(value) for value in values if value not in (None, BLANK)}
    return bool(kinds) and kinds <= {int, float}
