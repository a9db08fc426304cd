"""`rillfold feed`, and what the commands that show pages share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import click

from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import note, print_json, print_table
from rillfold.feeds.types import Counts, Item, Page, Update
from rillfold.operations.feeds import DEFAULT_PAGE
from rillfold.social.types import GroupPage, NotificationPage, RankedPage
from rillfold.tables import cell

_PAGE_ARGUMENTS = ("feed", "limit", "cursor", "attach", "reactions", "viewer")


def paging_options[Command: Callable[..., Any]](command: Command) -> Command:
    limit = click.option("--limit", default=DEFAULT_PAGE, show_default=True, help="Rows to show.")
    cursor = click.option("--cursor", help="Where to go on from, as printed under the page before.")
    return limit(cursor(command))


def page_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds FEED and the options that `page_arguments` picks out."""
    for option in (
        click.option("--viewer", metavar="USER", help="Star the reactions of this user."),
        click.option("--reactions", metavar="KIND", multiple=True, help="Count these, as: like."),
        click.option(
            "--attach", metavar="COLLECTION[=FIELD]", multiple=True, help="Show their records."
        ),
    ):
        command = option(command)
    return click.argument("feed")(paging_options(command))


def page_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of a command's options, which leaves the store's."""
    return {name: given.pop(name) for name in _PAGE_ARGUMENTS}


@click.command()
@page_options
@click.option("--watch", is_flag=True, help="Then print each change as it happens, until Ctrl-C.")
@store_options
@json_option
def feed(watch: bool, as_json: bool, **given: Any) -> None:
    """Show a page of FEED: its own items and those of the feeds it follows, newest first."""
    wanted = page_arguments(given)
    with connect(**given) as db:
        updates = db.feeds.watch(wanted["feed"]) if watch else ()
        print_items(db.feeds.read(**wanted), as_json)
        with suppress(KeyboardInterrupt):
            for update in updates:
                print_update(update, as_json)
                if update.kind == "reload":
                    wanted["cursor"] = None
                    print_items(db.feeds.read(**wanted), as_json)


def print_update(update: Update, as_json: bool) -> None:
    if as_json:
        print_json(update)
    elif item := update.item:
        fields = (update.kind, item.time, item.feed, item.id, item.data)
        click.echo("  ".join(cell(field) for field in fields if field is not None))
    elif update.counts:
        click.echo(badge(update.counts))
    else:
        note(f"Reloading ({update.reason}).")


def badge(counts: Counts) -> str:
    unseen, unread = "+" * counts.more, "+" * counts.more_unread
    return f"{counts.unseen}{unseen} unseen, {counts.unread}{unread} unread"


def print_items(page: Page | RankedPage, as_json: bool) -> None:
    if as_json:
        print_json(page)
        return
    ranked = isinstance(page, RankedPage)
    kinds = list(page.items[0].reactions) if page.items else []
    rows = [
        [*[f"{i.score or 0:.4g}"] * ranked, i.time, i.feed, i.id, *tallies(i), _data(i)]
        for i in page.items
    ]
    headers = [*["score"] * ranked, "time", "feed", "id", *kinds, "data"]
    print_page(page, headers, rows, "More items" if ranked else "Older items")


def tallies(item: Item) -> list[str]:
    return [f"{tally.count:,}{'*' * tally.mine}" for tally in item.reactions.values()]


def print_page(
    page: Page | RankedPage | GroupPage | NotificationPage,
    headers: Sequence[str],
    rows: Sequence[Sequence[Any]],
    following: str,
) -> None:
    if rows:
        print_table(headers, rows)
    else:
        note("No items.")
    if attached := [(of, *each) for of, by_id in page.records.items() for each in by_id.items()]:
        print_table(["collection", "id", "fields"], attached)
    if page.missing:
        note(f"These feeds could not be read: {', '.join(page.missing)}")
    if page.next:
        note(f"{following}: --cursor {page.next}")


def _data(item: Item) -> Any:
    return "" if item.data is None else item.data
