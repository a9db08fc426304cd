"""`rillfold value`."""

from typing import Any

import click
import msgspec

from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import note, print_json
from rillfold.errors import Invalid
from rillfold.tables import cell


@click.command()
@click.argument("key")
@click.option("--increment", type=int, metavar="N", help="Add N to a counter.")
@click.option("--add", multiple=True, metavar="TEXT", help="Add to a set. May repeat.")
@click.option("--remove", multiple=True, metavar="TEXT", help="Remove from a set. May repeat.")
@click.option("--set", "document", metavar="JSON", help="Replace a register's value.")
@click.option("--enable/--disable", default=None, help="Turn a flag on or off.")
@click.option("--clear", is_flag=True, help="Empty the value. Needs --type.")
@click.option("--type", "kind", metavar="TYPE", help="Such as counter, set, g-set or map.")
@click.option("--path", multiple=True, metavar="NAME", help="Change a map's field. May repeat.")
@store_options
@json_option
def value(
    key: str,
    increment: int | None,
    add: tuple[str, ...],
    remove: tuple[str, ...],
    document: str | None,
    enable: bool | None,
    clear: bool,
    kind: str | None,
    path: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Show the replicated value at KEY, after making a change if one is given."""
    asked = [increment, add or None, remove or None, document, enable, clear or None]
    if (changes := sum(option is not None for option in asked)) > 1:
        raise Invalid("Give one change at a time.")
    if (clear and not kind) or (path and not changes):
        raise Invalid("--clear needs a --type." if clear else "--path goes with a change.")
    with connect(create=bool(changes), **given) as db:
        values = db.values
        if increment is not None:
            values.increment(key, increment, path=path, type=(kind := kind or "counter"))
        elif add or remove:
            change = values.add if add else values.remove
            change(key, *add, *remove, path=path, type=(kind := kind or "set"))
        elif document is not None:
            values.set(key, _parse(document), path=path, type=(kind := kind or "register"))
        elif enable is not None:
            (values.enable if enable else values.disable)(key, path=path)
            kind = "flag"
        elif clear and kind:
            values.clear(key, kind, path=path)
        found = values.describe(key, "map" if path else kind)
    if as_json:
        print_json(found)
    elif found.type is None:
        note("No value.")
    else:
        click.echo(cell(found.value))


def _parse(document: str) -> Any:
    try:
        return msgspec.json.decode(document)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"--set takes JSON, so text needs its double quotes: {error}.") from None
