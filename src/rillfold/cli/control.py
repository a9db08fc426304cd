"""`rillfold control`."""

from collections.abc import Callable
from typing import Any

import click

from rillfold.cli.feeds import paging_options
from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import note, print_json, print_table

_field_option = click.option("--field", help="TARGET is a value of this field of items' data.")


@click.group()
def control() -> None:
    """Choose what a feed shows: follow, mute, block or erase."""


def _pair(command: Callable[..., None]) -> click.Command:
    with_arguments = click.argument("feed")(click.argument("target")(store_options(command)))
    return control.command()(with_arguments)


@_pair
@click.option(
    "--history",
    metavar="all|none|LENGTH",
    default="all",
    show_default=True,
    help="Which earlier items show, such as those of the last 7d.",
)
def follow(feed: str, target: str, history: str, **given: Any) -> None:
    """Make FEED show the items of TARGET."""
    with connect(**given) as db:
        db.feeds.follow(feed, target, history={"all": True, "none": False}.get(history, history))


@_pair
def unfollow(feed: str, target: str, **given: Any) -> None:
    """Take the items of TARGET out of FEED."""
    with connect(**given) as db:
        db.feeds.unfollow(feed, target)


@_pair
@_field_option
def mute(feed: str, target: str, field: str | None, **given: Any) -> None:
    """Hide the feed TARGET from FEED."""
    with connect(**given) as db:
        db.feeds.mute(feed, target, field=field)


@_pair
@_field_option
def unmute(feed: str, target: str, field: str | None, **given: Any) -> None:
    """Show TARGET in FEED again."""
    with connect(**given) as db:
        db.feeds.unmute(feed, target, field=field)


@_pair
def block(feed: str, target: str, **given: Any) -> None:
    """End the follows between FEED and TARGET, and ignore new ones."""
    with connect(**given) as db:
        db.feeds.block(feed, target)


@_pair
def unblock(feed: str, target: str, **given: Any) -> None:
    """Allow follows between FEED and TARGET again."""
    with connect(**given) as db:
        db.feeds.unblock(feed, target)


@control.command("list")
@click.argument("feed")
@paging_options
@store_options
@json_option
def list_(feed: str, limit: int, cursor: str | None, as_json: bool, **given: Any) -> None:
    """List what FEED has blocked and muted."""
    with connect(**given) as db:
        page = db.feeds.controls(feed, limit, cursor)
    if as_json:
        print_json(page)
        return
    if rows := [(c.kind, c.field or "", c.target, c.time) for c in page.controls]:
        print_table(["kind", "field", "target", "since"], rows)
    else:
        note("No mutes or blocks.")
    if page.next:
        note(f"More: --cursor {page.next}")


@control.command()
@click.argument("feeds", metavar="[FEED]...", nargs=-1)
@click.option("--user", help="Erase this user's reactions too.")
@click.confirmation_option(prompt="This cannot be undone, even by a restore. Erase?")
@store_options
def erase(feeds: tuple[str, ...], user: str | None, **given: Any) -> None:
    """Erase each FEED, with its follows, followers, mutes, blocks and marks."""
    with connect(**given) as db:
        db.feeds.erase(*feeds, user=user)
