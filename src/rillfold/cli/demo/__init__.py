"""`rillfold demo`: a generated music site, with a week of history and live traffic."""

import shlex
import shutil
import sys
from functools import partial

import click

from rillfold.api.database import open_async
from rillfold.api.settings import Settings
from rillfold.cli.demo.site import Site
from rillfold.operations.store import MEMORY, Store
from rillfold.server import running

GUIDE = """\
A music site is running, and people are listening. Open the console:

  {url}/

Or, in another terminal:

  export RILLFOLD_STORE={url}
  {command} feed home:ann --limit 5
  {command} stats music listeners --every day --last 7d
  {command} stats music chart
  {command} search tracks harbour
  {command} flags update new-player --partitions 256
  {command} stats music start_ms --by player
  curl {header}'{url}/v1/notifications?feed=inbox:ann&limit=1'

{key}Ctrl-C ends it, and its data goes with it."""


@click.command()
@click.option("--listen", metavar="HOST:PORT", default=Settings().listen, show_default=True)
@click.option("--api-key", metavar="KEY", envvar="RILLFOLD_API_KEY", help="Needed off loopback.")
def demo(listen: str, api_key: str | None) -> None:
    """Serve a small generated music site with live traffic, and print what to try."""
    running.serve(Settings(store=MEMORY, listen=listen, api_key=api_key), partial(_run, api_key))


async def _run(api_key: str | None, store: Store, url: str) -> None:
    async with open_async(url, api_key=api_key, retry_s=0) as db:
        site = Site(db)
        await site.build()
        click.echo(
            GUIDE.format(
                url=url,
                command="rillfold" if shutil.which("rillfold") else _program(),
                header='-H "Authorization: Bearer $RILLFOLD_API_KEY" ' if api_key else "",
                key="These need the key in RILLFOLD_API_KEY. " if api_key else "",
            )
        )
        await site.live()


def _program() -> str:
    """How to run Rillfold from another terminal, where it is not on the PATH."""
    return shlex.join([sys.executable, "-m", "rillfold"])
