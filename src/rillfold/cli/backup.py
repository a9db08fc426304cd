"""`rillfold backup` and `restore`."""

from pathlib import Path
from typing import Any

import click

from rillfold.backup.types import Backup
from rillfold.cli.options import PATH, connect, json_option, store_options
from rillfold.cli.render import note, print_json, progress_bar
from rillfold.tables import printable

RETRY_S = 30.0
"""A long copy is worth waiting out a short outage for."""


@click.command()
@click.argument("file", type=PATH)
@store_options
@json_option
def backup(file: Path, as_json: bool, **given: Any) -> None:
    """Write all of the store's data to FILE, in a form that any engine restores.

    The store can go on taking writes. FILE appears once it is whole, and replaces only a backup.
    With --sites, FILE may be cold://NAME, a blob of cold storage.
    """
    with connect(retry_s=RETRY_S, **given) as db, progress_bar(file.name) as progress:
        result = db.backup(file, progress=progress)
    _report("Wrote", result, as_json)


@click.command()
@click.argument("file", type=PATH)
@store_options
@json_option
def restore(file: Path, as_json: bool, **given: Any) -> None:
    """Bring the data of the backup FILE into the store.

    FILE is checked whole before any of it is written. If a restore is cut short, run it again.
    With --sites, FILE may be cold://NAME, a blob of cold storage.
    """
    with connect(create=True, retry_s=RETRY_S, **given) as db, progress_bar(file.name) as progress:
        result = db.restore(file, progress=progress)
    _report("Restored", result, as_json)


def _report(verb: str, result: Backup, as_json: bool) -> None:
    for warning in result.warnings:
        note(warning)
    if as_json:
        print_json(result)
        return
    items = result.set_entries + result.cells + result.guarded_rows + result.log_records
    click.echo(
        printable(
            f"{verb} {result.path}, as of {result.began:%Y-%m-%d %H:%M:%S} UTC: {items:,} items in"
            f" {result.size_bytes:,} bytes. Streams: {', '.join(result.streams) or 'none'}."
        )
    )
