"""`rillfold loads`, `unload`, `erase` and `usage`."""

from pathlib import Path
from typing import Any

import click

from rillfold.cli.options import completing, connect, json_option, store_options, stream_argument
from rillfold.cli.render import note, print_json, print_table
from rillfold.errors import Invalid
from rillfold.streams.types import SHORT_ID, Load
from rillfold.tables import printable, some

ELSEWHERE = (
    "It is not finished: another region, or a program that has one of the stream's aggregates, has"
    " yet to rebuild its share. Run this again to see it finished."
)


@click.command()
@stream_argument
@store_options
@json_option
def loads(stream: str, as_json: bool, **given: Any) -> None:
    """List the files that were loaded into STREAM, the oldest first."""
    with connect(**given) as db:
        found = db.streams.loads(stream)
    if as_json:
        print_json({"loads": found})
    else:
        rows = [
            (
                load.id[:SHORT_ID],
                load.time.replace(microsecond=0),
                load.rows,
                _state(load),
                load.path,
            )
            for load in found
        ]
        print_table(["load", "time", "rows", "state", "path"], rows)


@click.command()
@stream_argument
@click.argument(
    "load",
    shell_complete=completing(
        lambda db, given: [load.id[:SHORT_ID] for load in db.streams.loads(given["stream"])]
    ),
)
@store_options
@json_option
def unload(stream: str, load: str, as_json: bool, **given: Any) -> None:
    """Take LOAD out of every view of STREAM, as if it had never been loaded.

    LOAD is an id that `rillfold loads` shows, or the file's path or name. The file can be loaded
    again afterwards, corrected or not.
    """
    with connect(**given) as db:
        unloaded = db.streams.unload(stream, Path(load) if "/" in load else load)
    if as_json:
        print_json(unloaded)
        return
    click.echo(printable(f"Unloaded {unloaded.load.path} ({some(unloaded.load.rows, 'row')})."))
    if kept_by := ", ".join(load_id[:SHORT_ID] for load_id in unloaded.kept_by):
        note(f"The file was loaded again once it had grown. Its rows stay, as part of: {kept_by}.")
    if not unloaded.done:
        note(ELSEWHERE)


@click.command()
@stream_argument
@click.option(
    "--where",
    "conditions",
    metavar="FIELD=VALUE",
    multiple=True,
    required=True,
    help="Whose events. Repeat it for more values of the same field.",
)
@store_options
@json_option
def erase(stream: str, conditions: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Remove a person's events from STREAM for good, and keep their replays out.

    They go from the log, the archive, the dead letters and every view. What could not be reached
    is listed.
    """
    where: dict[str, list[str]] = {}
    for condition in conditions:
        field, equals, value = condition.partition("=")
        if not equals:
            raise Invalid("--where takes FIELD=VALUE.")
        where.setdefault(field, []).append(value)
    with connect(**given) as db:
        erased = db.streams.erase(stream, where)
    if as_json:
        print_json(erased)
        return
    click.echo(f"Erased {some(erased.events, 'event')} from {stream}. Later ones are kept out.\n")
    print_table(["not reached", ""], [(left.place, left.advice) for left in erased.unreached])
    if not erased.done:
        note(ELSEWHERE)


@click.command()
@click.argument("stream", required=False)
@store_options
@json_option
def usage(stream: str | None, as_json: bool, **given: Any) -> None:
    """Show the bytes of each view, log and archive: of STREAM, or of the whole store."""
    with connect(**given) as db:
        found = db.streams.usage(stream)
    if as_json:
        print_json(found)
        return
    rows = [
        (p.stream or "", p.kind, "" if p.bytes is None else p.bytes, p.name) for p in found.parts
    ]
    print_table(["stream", "kind", "bytes", "name"], rows)
    if found.file_bytes is not None:
        note(f"The store's files take {found.file_bytes:,} bytes.")


def _state(load: Load) -> str:
    return "unloaded" if load.unloaded else "loaded" if load.done else "unfinished"
