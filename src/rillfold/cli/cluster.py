"""`rillfold cluster`."""

from typing import Any

import click

from rillfold.cli.options import connect, json_option, settings
from rillfold.cli.render import note, print_json, print_table
from rillfold.cluster import MemberView, View
from rillfold.errors import Invalid
from rillfold.operations.store import scheme_of
from rillfold.server.listening import parse_address


@click.command()
@click.argument("action", type=click.Choice(["leave", "down"]), required=False)
@click.argument("address", required=False)
@click.option(
    "--store", metavar="URL", help="Any of the servers.  [default: the one that is local]"
)
@click.option("--api-key", metavar="KEY", help="The server's key.")
@json_option
def cluster(action: str | None, address: str | None, as_json: bool, **given: Any) -> None:
    """Show the members of a cluster, or act on the one with the gossip address ADDRESS.

    `leave` makes it hand over its jobs and stop. `down` gives it up without waiting for it.
    """
    if action and not address:
        raise click.UsageError(f"`{action}` needs a member's address, as `rillfold cluster` shows.")
    with connect(store=_server_url(**given), api_key=given["api_key"]) as db:
        view = getattr(db.cluster, action)(address) if action else db.cluster.view()
    if as_json:
        print_json(view)
        return
    rows = [
        (each.address, _status(each), each.zone or "", each.info.get("url", ""), _roles(view, each))
        for each in view.members
    ]
    print_table(["address", "status", "zone", "url", "roles"], rows)
    if not view.majority:
        note(f"{view.address} cannot reach a majority. Down the members that are gone for good.")


def _server_url(**given: Any) -> str:
    """Settings that name a folder or a database are a server's own, so ask where it listens."""
    chosen = settings(**given)
    if scheme_of(chosen.store) in ("http", "https"):
        return chosen.store
    if given["store"]:
        raise Invalid("Only a running server knows its cluster: give --store http://HOST:PORT.")
    host, port = parse_address(chosen.listen)
    return f"http://localhost:{port}" if host in ("0.0.0.0", "::") else f"http://{chosen.listen}"


def _status(member: MemberView) -> str:
    if not member.reachable:
        return f"{member.status}, unreachable"
    return f"{member.status}, suspect" if member.suspect else member.status


def _roles(view: View, member: MemberView) -> str:
    held = [("leader", view.leader), *view.singletons.items()]
    return ", ".join(role for role, address in held if address == member.address)
