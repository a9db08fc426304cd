"""What several commands take, and opening the store that they name."""

import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from rillfold.api import blocking
from rillfold.api.settings import Settings
from rillfold.errors import Invalid, NotFound, RillfoldError
from rillfold.operations.store import MEMORY, scheme_of

RETRY_S = 3.0
TIMEOUT_S = 600.0
"""A load or a query may wait for a long fold."""

PATH = click.Path(readable=False, path_type=Path)
"""Completes as a file's name. The command itself says what is wrong with the file."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, as over HTTP.")
index_option = click.option(
    "--search", metavar="PLACE", help="The search index: a folder, or an OpenSearch's URL."
)


def store_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds options that a command passes on, as keywords, to `settings` or `connect`."""
    for name, metavar, summary in [
        ("--plugin", "MODULE", "A Python module to import first, to register aggregates."),
        ("--api-key", "KEY", "The server's key. RILLFOLD_API_KEY keeps it out of `ps`."),
        ("--sites", "A,B,C", "The three sites of cold storage: folders or s3:// URLs."),
        ("--log", "URL", "The log of a farm or Cassandra: kafka://HOST:PORT."),
        ("--store", "PLACE", "A folder, :memory: or a URL.  [default: ./rillfold-data]"),
    ]:
        command = click.option(name, metavar=metavar, help=summary)(command)
    return command


def settings(**given: Any) -> Settings:
    gathered = Settings.gather(**given)
    if gathered.plugin:
        sys.path.append(str(Path.cwd()))
        try:
            import_module(gathered.plugin)
        except ImportError as error:
            raise Invalid(f"The plugin {gathered.plugin!r} cannot be imported: {error}.") from error
    return gathered


def connect(*, create: bool = False, retry_s: float = RETRY_S, **given: Any) -> blocking.Database:
    """Unless told to create it, a mistyped folder is an error rather than an empty store."""
    chosen = settings(**given)
    is_folder = chosen.store != MEMORY and not scheme_of(chosen.store)
    if is_folder and not create and not Path(chosen.store).expanduser().exists():
        raise NotFound(f"There is no store at {chosen.store}. Name one with --store.")
    return blocking.open(
        chosen.store,
        log=chosen.log,
        search=chosen.search,
        sites=chosen.sites,
        api_key=chosen.api_key,
        retry_s=retry_s,
        timeout_s=TIMEOUT_S,
        background=False,
    )


def completing(
    names: Callable[[blocking.Database, dict[str, Any]], Iterable[str]],
) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completes an argument from the store, given the arguments before it."""

    def complete(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
        options = ("store", "log", "api_key", "plugin")
        given: dict[str, Any] = {name: context.params.get(name) for name in options}
        try:
            with connect(retry_s=0, **given) as db:
                return [name for name in names(db, context.params) if name.startswith(begun)]
        except RillfoldError:
            return []

    return complete


stream_argument = click.argument(
    "stream", shell_complete=completing(lambda db, _: [stream.name for stream in db.streams.list()])
)
