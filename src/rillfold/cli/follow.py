"""`rillfold follow`."""

from pathlib import Path
from typing import Any

import click

from rillfold.cli.options import PATH, connect, json_option, store_options
from rillfold.cli.render import print_json, progress_bar
from rillfold.tables import printable, some
lazy from rillfold.streams.graph_file import Shape, read_links


@click.command()
@click.argument("file", type=PATH)
@click.option("--feed", required=True, metavar="TEMPLATE", help="Who follows: 'home:{a}'.")
@click.option("--source", required=True, metavar="TEMPLATE", help="Whom: 'user:{b}'.")
@click.option("--time", metavar="FIELD", help="Since when.  [default: when FILE was saved]")
@click.option("--time-format", metavar="FORMAT", help="Only if the times' spelling is ambiguous.")
@click.option("--timezone", default="UTC", metavar="ZONE", help="Of times written without one.")
@store_options
@json_option
def follow(
    file: Path,
    feed: str,
    source: str,
    time: str | None,
    time_format: str | None,
    timezone: str,
    as_json: bool,
    **given: Any,
) -> None:
    """Import a graph: each row of FILE makes one feed follow another.

    FILE is anything that `load` takes, and is checked whole before any of it is written. It is
    safe to import again, and during live writes.
    """
    shape, count = Shape(feed, source, time, time_format, timezone), 0
    with connect(create=True, **given) as db, progress_bar(file.name) as progress:
        for links in read_links(file, shape, progress):
            db.feeds.follow_many(links)
            count += len(links)
    if as_json:
        print_json({"accepted": count})
    else:
        click.echo(printable(f"{file}: imported {some(count, 'follow')}."))
