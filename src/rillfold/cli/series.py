"""`rillfold series`."""

from typing import Any

import click
import msgspec

from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import note, print_json, print_table
from rillfold.errors import Invalid
from rillfold.operations.series import DEFAULT_POINTS, SeriesList
from rillfold.series.types import DEFAULT_SPAN
from rillfold.tables import cell


@click.group()
def series() -> None:
    """Define, append to and read time series."""


@series.command()
@click.argument("name")
@click.option("--span", default=DEFAULT_SPAN, show_default=True, help="The time in one row.")
@click.option("--keep", help="How long points last, such as 90d.  [default: for ever]")
@store_options
@json_option
def define(name: str, span: str, keep: str | None, as_json: bool, **given: Any) -> None:
    """Define the series NAME, or change it."""
    with connect(create=True, **given) as db:
        info = db.series.define(name, span=span, keep=keep)
    if as_json:
        print_json(info)


@series.command(context_settings={"ignore_unknown_options": True})  # DATA may be -3.
@click.argument("name")
@click.argument("key")
@click.argument("data")
@click.option("--time", help="RFC 3339, a date or epoch seconds.  [default: now]")
@click.option("--id", "point_id", help="Tells it from other points of that time.")
@store_options
def append(
    name: str, key: str, data: str, time: str | None, point_id: str | None, **given: Any
) -> None:
    """Add a point under KEY. DATA is JSON."""
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"DATA is not valid JSON: {error}. Put text in double quotes.") from None
    with connect(**given) as db:
        db.series.append(name, key, value, time=time, id=point_id)


@series.command()
@click.argument("name")
@click.argument("key")
@click.option("--from", "start", help="The earliest time to show.")
@click.option("--to", "end", help="The time to stop before.")
@click.option("--order", type=click.Choice(["newest", "oldest"]), default="newest")
@click.option("--limit", type=int, default=DEFAULT_POINTS, show_default=True)
@click.option("--cursor", help="Where to go on from, as printed under the page before.")
@click.option("--stream", help="The stream that feeds the series, if one does.")
@store_options
@json_option
def read(name: str, key: str, as_json: bool, **given: Any) -> None:
    """Show a page of the points under KEY."""
    wanted = {n: given.pop(n) for n in ("start", "end", "order", "limit", "cursor", "stream")}
    with connect(**given) as db:
        page = db.series.read(name, key, **wanted)
    if as_json:
        print_json(page)
        return
    if page.points:
        print_table(["time", "id", "data"], [(p.time, p.id, p.data) for p in page.points])
    else:
        note("No points.")
    if page.complete_from:
        note(f"Points before {cell(page.complete_from)} are no longer kept.")
    if page.rebuilding or page.lag != 0:
        note("The stream may have events that this does not show yet.")
    if page.next:
        note(f"More points: --cursor {page.next}")


@series.command("list")
@store_options
@json_option
def list_(as_json: bool, **given: Any) -> None:
    """List the series, apart from those that streams feed."""
    with connect(**given) as db:
        found = db.series.list()
    if as_json:
        print_json(SeriesList(found))
    else:
        print_table(["name", "span", "keep"], [(s.name, s.span, s.keep or "") for s in found])


@series.command()
@click.argument("name")
@click.confirmation_option(prompt="Drop this series and all its points?")
@store_options
def drop(name: str, **given: Any) -> None:
    """Drop the series NAME, with the points of all its keys."""
    with connect(**given) as db:
        db.series.drop(name)
