"""`rillfold grouped`, `ranked` and `notifications`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import click
import msgspec

from rillfold.cli.feeds import (
    badge,
    page_arguments,
    page_options,
    print_items,
    print_page,
    print_update,
    tallies,
)
from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import note, print_json
from rillfold.errors import Invalid
from rillfold.operations.social import ACTOR, BY, SAMPLE, TIMEZONE, WINDOW
from rillfold.social.types import Group, GroupPage, Notification, NotificationPage
from rillfold.tables import some

_GROUPING = {
    "sample": (SAMPLE, "N", "Actors and items to show of each group."),
    "actor": (ACTOR, "FIELD", "The field that says who did it."),
    "timezone": (TIMEZONE, "ZONE", "Where days start at midnight."),
    "window": (WINDOW, "LENGTH", "The stretch of time that a group lies in."),
    "by": (BY, "FIELD", "A field that a group's items agree on."),
}


def _group_options[Command: Callable[..., Any]](command: Command) -> Command:
    for name, (default, metavar, summary) in _GROUPING.items():
        command = click.option(
            f"--{name}",
            default=default,
            metavar=metavar,
            multiple=name == "by",
            show_default=True,
            help=summary,
        )(command)
    return page_options(command)


def _group_arguments(given: dict[str, Any]) -> dict[str, Any]:
    return page_arguments(given) | {name: given.pop(name) for name in _GROUPING}


@click.command()
@_group_options
@store_options
@json_option
def grouped(as_json: bool, **given: Any) -> None:
    """Show FEED in groups, such as "ann and 12 others" for the likes of one track."""
    wanted = _group_arguments(given)
    with connect(**given) as db:
        _print_groups(db.feeds.grouped(**wanted), wanted["reactions"], as_json)


@click.command()
@page_options
@click.option(
    "--ranking",
    metavar="JSON",
    default='{"half_life": "1d", "reactions": {"like": 1}}',
    show_default=True,
    help="What counts, and how fast it fades.",
)
@store_options
@json_option
def ranked(ranking: str, as_json: bool, **given: Any) -> None:
    """Show FEED by score, the highest first."""
    wanted = page_arguments(given)
    try:
        wanted["ranking"] = msgspec.json.decode(ranking)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"--ranking cannot be read: {error}.") from None
    with connect(**given) as db:
        print_items(db.feeds.ranked(**wanted), as_json)


@click.command()
@_group_options
@click.option("--only", type=click.Choice(["unseen", "unread"]), help="Leave out the rest.")
@click.option("--watch", is_flag=True, help="Then print changes and counts, until Ctrl-C.")
@store_options
@json_option
def notifications(only: str | None, watch: bool, as_json: bool, **given: Any) -> None:
    """Show FEED in groups, with what is unseen and unread. This marks nothing."""
    wanted = _group_arguments(given)
    wanted["only"] = only
    with connect(**given) as db:
        updates = db.feeds.watch(wanted["feed"], counts=True) if watch else ()
        _print_groups(db.notifications.read(**wanted), wanted["reactions"], as_json)
        with suppress(KeyboardInterrupt):
            for update in updates:
                print_update(update, as_json)


@click.command()
@click.argument("feed")
@click.argument("state", type=click.Choice(["seen", "read"]))
@click.option("--group", "marks", metavar="MARK", multiple=True, help="A `mark` from --json.")
@click.option("--until", metavar="TIME", help="Only the items dated up to this time.")
@store_options
@json_option
def mark(
    feed: str,
    state: Literal["seen", "read"],
    marks: tuple[str, ...],
    until: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Mark FEED's items as seen or read, or some groups as read, and show the new counts."""
    if marks and (state == "seen" or until):
        raise click.UsageError("--group goes with `read`, and without --until.")
    with connect(**given) as db:
        if marks:
            counts = db.notifications.mark_read(feed, marks)
        elif state == "seen":
            counts = db.notifications.mark_all_seen(feed, until=until)
        else:
            counts = db.notifications.mark_all_read(feed, until=until)
    if as_json:
        print_json(counts)
    else:
        click.echo(badge(counts))


def _print_groups(
    page: GroupPage | NotificationPage, kinds: tuple[str, ...], as_json: bool
) -> None:
    """Reactions are those to each group's newest item."""
    if as_json:
        print_json(page)
        return
    headers = ["time", "newest", *(page.groups[0].key if page.groups else ()), "items", "actors"]
    headers += dict.fromkeys(kinds) if page.groups and page.groups[0].items else ()
    if isinstance(page, NotificationPage):
        note(badge(page.counts))
        headers.append("state")
    print_page(page, headers, [_row(group) for group in page.groups], "Older groups")


def _row(group: Group) -> list[Any]:
    actors = ", ".join(group.actors)
    if others := group.actor_count - len(group.actors):
        actors = f"{actors} and {some(others, 'other')}" if actors else some(others, "actor")
    key = ["" if value is None else value for value in group.key.values()]
    newest, reactions = (group.items[0].id, tallies(group.items[0])) if group.items else ("", [])
    row = [group.time, newest, *key, group.count, actors, *reactions]
    if isinstance(group, Notification):
        row.append("read" if group.read else "unread" if group.seen else "unseen")
    return row
