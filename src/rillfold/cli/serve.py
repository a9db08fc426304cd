"""`rillfold serve`."""

from typing import Any

import click

from rillfold import __version__
from rillfold.cli.options import settings, store_options
from rillfold.operations.store import Store
from rillfold.server import running


@click.command()
@store_options
@click.option("--read-key", metavar="KEY", help="A second key, which can only read.")
@click.option("--listen", metavar="HOST:PORT", help="[default: 127.0.0.1:8302]")
@click.option("--roshi-listen", metavar="HOST:PORT", help="Also speak Roshi's protocol here.")
@click.option("--workers", type=int, help="Processes to serve with.  [default: 1]")
def serve(**given: Any) -> None:
    """Run the HTTP server, until SIGINT or SIGTERM.

    Each option can also be a RILLFOLD_* variable, or a line of rillfold.toml.
    """

    async def ready(store: Store, url: str) -> None:
        click.echo(f"Rillfold {__version__} is listening on {url}")

    running.serve(settings(**given), ready)
