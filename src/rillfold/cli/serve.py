"""`rillfold serve`."""

from typing import Any

import click

from rillfold import __version__
from rillfold.cli.options import index_option, settings, store_options
from rillfold.operations.store import Store
from rillfold.server import running


@click.command()
@store_options
@index_option
@click.option(
    "--archive",
    metavar="PLACE",
    multiple=True,
    callback=lambda context, option, places: list(places) or None,
    help="A place that clients may archive streams to. May repeat.",
)
@click.option("--read-key", metavar="KEY", help="A second key, which can only read.")
@click.option("--listen", metavar="HOST:PORT", help="[default: 127.0.0.1:8302]")
@click.option("--roshi-listen", metavar="HOST:PORT", help="Also speak Roshi's protocol here.")
@click.option("--workers", type=int, help="Processes to serve with.  [default: 1]")
@click.option("--gossip", metavar="HOST:PORT", help="Be a cluster's member, at this address.")
@click.option("--advertise", metavar="HOST:PORT", help="The gossip address, as others dial it.")
@click.option("--join", metavar="HOST:PORT,...", help="Gossip addresses of some other members.")
@click.option("--cluster-secret", metavar="SECRET", help="Shared by members. Needed off loopback.")
@click.option("--zone", metavar="NAME", help="Where this server is.")
@click.option(
    "--downing",
    type=click.Choice(["keep-majority", "manual"]),
    help="Who gives up an unreachable member.  [default: keep-majority]",
)
def serve(**given: Any) -> None:
    """Run the HTTP server, until SIGINT or SIGTERM.

    Each option can also be a RILLFOLD_* variable, or a line of rillfold.toml.
    """

    async def ready(store: Store, url: str) -> None:
        click.echo(f"Rillfold {__version__} is listening on {url}")
        click.echo(f"The console is at {url}/")

    running.serve(settings(**given), ready)
