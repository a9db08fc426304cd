"""Printing for people, or as JSON."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
import msgspec

from rillfold.tables import printable, table

PROGRESS_STEPS = 1000


def print_json(reply: Any) -> None:
    click.echo(msgspec.json.encode(reply))


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print_lines(table(headers, rows))


def print_lines(lines: Sequence[str]) -> None:
    """A table's, with its header in bold."""
    if lines:
        click.secho(lines[0], bold=True)
    if lines[1:]:
        click.echo("\n".join(lines[1:]))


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


def note(message: str) -> None:
    click.echo(printable(message), err=True)
