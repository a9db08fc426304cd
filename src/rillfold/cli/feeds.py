"""`rillfold feed`."""

from contextlib import suppress
from typing import Any

import click

from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import cell, note, print_json, print_table
from rillfold.feeds.types import Page, Update
from rillfold.operations.feeds import DEFAULT_PAGE


@click.command()
@click.argument("name", metavar="FEED")
@click.option("--limit", type=int, default=DEFAULT_PAGE, show_default=True, help="Items to show.")
@click.option("--cursor", help="Where to go on from, as printed under the page before.")
@click.option("--attach", metavar="COLLECTION[=FIELD]", multiple=True, help="Show their records.")
@click.option("--watch", is_flag=True, help="Then print each change as it happens, until Ctrl-C.")
@store_options
@json_option
def feed(
    name: str,
    limit: int,
    cursor: str | None,
    attach: tuple[str, ...],
    watch: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Show a page of FEED: its own items and those of the feeds it follows, newest first."""
    with connect(**given) as db:
        updates = db.feeds.watch(name) if watch else ()
        _print_page(db.feeds.read(name, limit, cursor, attach=attach), as_json)
        with suppress(KeyboardInterrupt):
            for update in updates:
                _print_update(update, as_json)
                if update.kind == "reload":
                    _print_page(db.feeds.read(name, limit, attach=attach), as_json)


def _print_update(update: Update, as_json: bool) -> None:
    if as_json:
        print_json(update)
    elif item := update.item:
        fields = (update.kind, item.time, item.feed, item.id, item.data)
        click.echo("  ".join(cell(field) for field in fields if field is not None))
    else:
        note(f"Reloading ({update.reason}).")


def _print_page(page: Page, as_json: bool) -> None:
    if as_json:
        print_json(page)
        return
    if page.items:
        rows = [(i.time, i.feed, i.id, "" if i.data is None else i.data) for i in page.items]
        print_table(["time", "feed", "id", "data"], rows)
    else:
        note("No items.")
    if attached := [(of, *each) for of, by_id in page.records.items() for each in by_id.items()]:
        print_table(["collection", "id", "fields"], attached)
    if page.missing:
        note(f"These feeds could not be read: {', '.join(page.missing)}")
    if page.next:
        note(f"Older items: --cursor {page.next}")
