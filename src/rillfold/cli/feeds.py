"""`rillfold feed`."""

from typing import Any

import click

from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import note, print_json, print_table
from rillfold.operations.feeds import DEFAULT_PAGE


@click.command()
@click.argument("name", metavar="FEED")
@click.option("--limit", type=int, default=DEFAULT_PAGE, show_default=True, help="Items to show.")
@click.option("--cursor", help="Where to go on from, as printed under the page before.")
@store_options
@json_option
def feed(name: str, limit: int, cursor: str | None, as_json: bool, **given: Any) -> None:
    """Show a page of FEED: its own items and those of the feeds it follows, newest first."""
    with connect(**given) as db:
        page = db.feeds.read(name, limit, cursor)
    if as_json:
        print_json(page)
        return
    if page.items:
        rows = [(i.time, i.feed, i.id, "" if i.data is None else i.data) for i in page.items]
        print_table(["time", "feed", "id", "data"], rows)
    else:
        note("No items.")
    if page.missing:
        note(f"These feeds could not be read: {', '.join(page.missing)}")
    if page.next:
        note(f"Older items: --cursor {page.next}")
