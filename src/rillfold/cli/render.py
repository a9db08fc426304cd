"""Printing for people, or as JSON."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
import msgspec

BLANK = ""
PLOT_WIDTH = 40
PROGRESS_STEPS = 1000
_EIGHTHS = " ▏▎▍▌▋▊▉"


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_json(reply: Any) -> None:
    click.echo(msgspec.json.encode(reply))


def cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if type(value) is int or type(value) is float:
        return f"{value:,}" if type(value) is int else f"{value:,.10g}"
    return printable(value if isinstance(value, str) else msgspec.json.encode(value).decode())


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Columns of numbers are aligned right."""
    lines = [[cell(value) for value in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    numeric = [_numbers(column) for column in zip(*rows, strict=True)] or [False] * len(headers)
    padded = (
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in lines
    )
    click.secho(next(padded), bold=True)
    if rows:
        click.echo("\n".join(padded))


def bars(values: Sequence[Any]) -> list[str]:
    """A bar for each value, from zero or from the lowest if that is negative."""
    if not _numbers(values):
        return [""] * len(values)
    known = [value for value in values if value is not None]
    low = min(0, *known)
    scale = 8 * PLOT_WIDTH / (max(0, *known) - low or 1)
    lengths = (0 if value is None else round((value - low) * scale) for value in values)
    return [("█" * (length // 8) + _EIGHTHS[length % 8]).rstrip() for length in lengths]


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[..., None]]:
    """Shown on a terminal. Call it with the share that is done, and perhaps a count of items."""

    def counted(items: int | None) -> str | None:
        return f"{items:,} items" if items else None

    with click.progressbar(
        length=PROGRESS_STEPS,
        label=printable(name),
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
        item_show_func=counted,
        update_min_steps=0,
    ) as bar:
        yield lambda done, items=None: bar.update(round(done * PROGRESS_STEPS) - bar.pos, items)


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def note(message: str) -> None:
    click.echo(printable(message), err=True)


def _numbers(values: Collection[Any]) -> bool:
    kinds = {type(value) for value in values if value not in (None, BLANK)}
    return bool(kinds) and kinds <= {int, float}
