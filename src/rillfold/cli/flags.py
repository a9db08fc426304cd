"""`rillfold flags` and `rillfold features`."""

from collections.abc import Callable
from typing import Any

import click
import msgspec

from rillfold import limits
from rillfold.cli.options import completing, connect, json_option, store_options
from rillfold.cli.render import note, print_json, print_table
from rillfold.errors import Invalid
from rillfold.flags.rules import PARTITIONS
from rillfold.flags.types import Changes, Feature, Flag
from rillfold.operations.declaration import Done
from rillfold.tables import cell, some

SHOWN_CHARACTERS = 60

key_argument = click.argument(
    "key", shell_complete=completing(lambda db, _: [f.key for f in db.flags.list().flags or ()])
)
note_option = click.option("--note", "why", metavar="TEXT", help="Why, for the history.")
limit_option = click.option(
    "--limit", type=click.IntRange(1, limits.PAGE_ITEMS), default=50, show_default=True
)


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Callable[..., None]], Any]:
    def decorate(command: Callable[..., None]) -> Any:
        for decorator in reversed((*decorators, store_options, json_option)):
            command = decorator(command)
        return command

    return decorate


_rule_options = _options(
    key_argument,
    click.option("--partitions", type=int, metavar="N", help="Open to N/256 of all users."),
    click.option("--user", "users", multiple=True, metavar="ID", help="May repeat."),
    click.option("--server", "servers", multiple=True, metavar="HOST", help="May repeat."),
    click.option("--where", multiple=True, metavar="ATTRIBUTE=VALUE", help="May repeat."),
    click.option("--description", metavar="TEXT"),
    note_option,
)


class _Listing(click.Group):
    """A group that lists when no command is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        unnamed = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        listing = unnamed and not ctx.resilient_parsing
        return super().parse_args(ctx, ["list", *args] if listing else args)


@click.group(cls=_Listing)
def flags() -> None:
    """Open features to users gradually, and turn them off at once."""


@flags.command("list")
@_options()
def list_flags(as_json: bool, **given: Any) -> None:
    """List the flags. This is the default."""
    with connect(**given) as db:
        reply = db.flags.list()
    _print_flags(reply, reply.flags or [], as_json)


@flags.command("set")
@_rule_options
def set_flag(key: str, why: str | None, as_json: bool, **given: Any) -> None:
    """Create a flag, or replace all its rules."""
    rules = _take_rules(given)
    with connect(create=True, **given) as db:
        flag = db.flags.set(key, **rules, note=why)
    _print_flag(flag, as_json)


@flags.command()
@_rule_options
def update(key: str, why: str | None, as_json: bool, **given: Any) -> None:
    """Replace the rules that are given, and keep the others."""
    rules = _take_rules(given)
    with connect(**given) as db:
        flag = db.flags.update(key, **rules, note=why)
    _print_flag(flag, as_json)


@flags.command()
@_options(key_argument, note_option)
def off(key: str, why: str | None, as_json: bool, **given: Any) -> None:
    """Turn a flag off for everyone. Its rules are kept."""
    with connect(**given) as db:
        flag = db.flags.off(key, note=why)
    _print_flags(flag, [flag], as_json)


@flags.command()
@_options(key_argument, note_option)
def on(key: str, why: str | None, as_json: bool, **given: Any) -> None:
    """Let a flag's rules decide again."""
    with connect(**given) as db:
        _print_flag(db.flags.on(key, note=why), as_json)


@flags.command()
@_options(key_argument, note_option)
def delete(key: str, why: str | None, as_json: bool, **given: Any) -> None:
    """Delete a flag. Its history is kept."""
    with connect(**given) as db:
        db.flags.delete(key, note=why)
    print_json(Done()) if as_json else note(f"Deleted {key}.")


@flags.command()
@_options(
    key_argument,
    click.argument("user", required=False),
    click.option("--server", metavar="HOST", help="[default: this machine's name]"),
    click.option("--attribute", multiple=True, metavar="NAME=VALUE", help="May repeat."),
)
def check(
    key: str,
    user: str | None,
    server: str | None,
    attribute: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Tell whether a flag is on for a user, and by which rule."""
    with connect(**given) as db:
        found = db.flags.evaluate(key, user, attributes=_pairs(attribute), server=server)
    if as_json:
        print_json(found)
    else:
        click.echo(f"{'on' if found.enabled else 'off'} ({found.reason})")


@flags.command("history")
@_options(click.argument("key", required=False), limit_option)
def flag_history(key: str | None, limit: int, as_json: bool, **given: Any) -> None:
    """List the changes to a flag, or to all flags and switches."""
    with connect(**given) as db:
        _print_changes(db.flags.history(key, limit=limit), as_json)


@click.group(cls=_Listing)
def features() -> None:
    """Switch Rillfold's own features off or to read-only, and see what is cut off."""


@features.command("list")
@_options()
def list_features(as_json: bool, **given: Any) -> None:
    """Show every switch. With a server as --store, also its health. This is the default."""
    with connect(**given) as db:
        view = db.features.view()
    _print_features(view, view.features, as_json)
    for dependency in () if as_json else view.dependencies:
        if not dependency.up:
            note(f"{dependency.name} is down: {dependency.reason}")


@features.command()
@_options(
    click.argument(
        "name",
        shell_complete=completing(lambda db, _: [f.name for f in db.features.view().features]),
    ),
    click.argument("to", type=click.Choice(["on", "read-only", "off"])),
    note_option,
)
def switch(name: str, to: Any, why: str | None, as_json: bool, **given: Any) -> None:
    """Switch a feature, in every process that uses the store."""
    with connect(**given) as db:
        feature = db.features.switch(name, to, note=why)
    _print_features(feature, [feature], as_json)


@features.command("history")
@_options(click.argument("name", required=False), limit_option)
def feature_history(name: str | None, limit: int, as_json: bool, **given: Any) -> None:
    """List the changes to a switch, or to all flags and switches."""
    with connect(**given) as db:
        _print_changes(db.features.history(name, limit=limit), as_json)


def _take_rules(given: dict[str, Any]) -> dict[str, Any]:
    given["where"] = _pairs(given["where"]) or ()
    names = ("partitions", "users", "servers", "where", "description")
    return {name: value for name in names if (value := given.pop(name)) not in (None, ())}


def _pairs(spelt: tuple[str, ...]) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for name, equals, value in (pair.partition("=") for pair in spelt):
        if not equals:
            raise Invalid(f"An attribute is written NAME=VALUE, unlike {name!r:.60}.")
        pairs.setdefault(name, []).append(value)
    return pairs


def _print_flag(flag: Flag, as_json: bool) -> None:
    _print_flags(flag, [flag], as_json)
    if flag.off and not as_json:
        note(f"It stays off until `rillfold flags on {flag.key}`.")


def _print_flags(reply: object, found: list[Flag], as_json: bool) -> None:
    if as_json:
        return print_json(reply)
    if not found:
        return note("No flags. `rillfold flags set KEY --partitions 1` makes one.")
    rows = [
        (f.key, "off" if f.off else "on", _audience(f), _second(f.changed), _short(f.description))
        for f in found
    ]
    return print_table(["flag", "state", "open to", "changed", "description"], rows)


def _audience(flag: Flag) -> str:
    share = f"{flag.partitions}/{PARTITIONS} ({100 * flag.partitions / PARTITIONS:.3g}%)"
    parts = [
        flag.partitions and share,
        flag.users and some(len(flag.users), "user"),
        flag.servers and some(len(flag.servers), "server"),
        _short(" and ".join(f"{name}={'|'.join(values)}" for name, values in flag.where.items())),
    ]
    return ", ".join(str(part) for part in parts if part) or "nobody"


def _print_features(reply: object, found: list[Feature], as_json: bool) -> None:
    if as_json:
        return print_json(reply)
    rows = [(f.name, f.switch, ", ".join(f.cut_off), _second(f.changed), f.note) for f in found]
    return print_table(["feature", "switch", "cut off", "changed", "note"], rows)


def _print_changes(reply: Changes, as_json: bool) -> None:
    if as_json:
        return print_json(reply)

    def summary(fields: dict[str, Any]) -> str:
        told = {n: v for n, v in fields.items() if n not in ("note", "off") and (v or v == 0)}
        return _short(" ".join(f"{n}={msgspec.json.encode(v).decode()}" for n, v in told.items()))

    rows = [
        (_second(c.time), c.kind, c.name, c.action, summary(c.fields), c.note)
        for c in reply.changes
    ]
    return print_table(["time", "kind", "name", "action", "to", "note"], rows)


def _second(time: Any) -> str:
    return cell(time.replace(microsecond=0)) if time else ""


def _short(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 1] + "…"
