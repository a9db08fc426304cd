"""`rillfold reactions`."""

from collections.abc import Callable
from typing import Any

import click

from rillfold.cli.feeds import paging_options
from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import note, print_json, print_table
from rillfold.operations.reactions import LIKE, Tallies


def _options[Command: Callable[..., Any]](command: Command) -> Command:
    kind = click.option("--kind", default=LIKE, show_default=True, help="The kind of reaction.")
    return kind(store_options(command))


@click.group()
def reactions() -> None:
    """Like and unlike items, and count and list their reactions."""


@reactions.command()
@click.argument("item")
@click.argument("user")
@_options
def add(item: str, user: str, kind: str, **given: Any) -> None:
    """Have USER react to the id ITEM. It counts once, however often it is repeated."""
    with connect(**given) as db:
        db.reactions.add(item, user, kind)


@reactions.command()
@click.argument("item")
@click.argument("user")
@_options
def remove(item: str, user: str, kind: str, **given: Any) -> None:
    """Take back USER's reaction to ITEM."""
    with connect(**given) as db:
        db.reactions.remove(item, user, kind)


@reactions.command()
@click.argument("items", metavar="ITEM...", nargs=-1, required=True)
@click.option("--viewer", metavar="USER", help="Also show whether this user has reacted.")
@_options
@json_option
def count(
    items: tuple[str, ...], viewer: str | None, kind: str, as_json: bool, **given: Any
) -> None:
    """Count the reactions to each ITEM."""
    with connect(**given) as db:
        tallies = db.reactions.tally_many(items, kind, viewer=viewer)
    if as_json:
        print_json(Tallies(tallies))
    else:
        headers = ["item", kind, viewer] if viewer else ["item", kind]
        rows = [(item, t.count, t.mine) for item, t in zip(items, tallies, strict=True)]
        print_table(headers, [row[: len(headers)] for row in rows])


@reactions.command("list")
@click.option("--user", help="What this user has reacted to.")
@click.option("--item", help="Who has reacted to this item.")
@paging_options
@_options
@json_option
def list_(
    user: str | None,
    item: str | None,
    limit: int,
    cursor: str | None,
    kind: str,
    as_json: bool,
    **given: Any,
) -> None:
    """List the reactions of a user or to an item, the latest first."""
    if not (name := user or item) or (user and item):
        raise click.UsageError("Give either --user or --item.")
    with connect(**given) as db:
        read = db.reactions.by_user if user else db.reactions.to_item
        page = read(name, limit, cursor, kind=kind)
    if as_json:
        print_json(page)
        return
    if page.reactions:
        print_table(["time", "item", "user"], [(r.time, r.item, r.user) for r in page.reactions])
    else:
        note("No reactions.")
    if page.next:
        note(f"Earlier reactions: --cursor {page.next}")
