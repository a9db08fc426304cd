"""The `rillfold` command: parse, call, render."""

import logging
from importlib import import_module
from typing import Any

import click
from click.shell_completion import CompletionItem

from rillfold import __version__
from rillfold.errors import RillfoldError
lazy from rillfold.tables import printable

COMMANDS = {
    "demo": ("demo", "Serve a small music site with live traffic."),
    "serve": ("serve", "Run the HTTP server."),
    "define": ("streams", "Store a stream's definition."),
    "load": ("streams", "Send files of events to a stream."),
    "loads": ("undo", "List the files that were loaded into a stream."),
    "unload": ("undo", "Take a load out of every view."),
    "erase": ("undo", "Remove a person's events from a stream for good."),
    "usage": ("undo", "Show the bytes of each view, log and archive."),
    "streams": ("streams", "List the streams."),
    "dead-letters": ("streams", "List the records that a stream could not read."),
    "drop": ("streams", "Drop a stream and all that it made."),
    "stats": ("stats", "Query a metric."),
    "feed": ("feeds", "Show a page of a feed."),
    "grouped": ("social", "Show a feed in groups."),
    "ranked": ("social", "Show a feed by score."),
    "notifications": ("social", "Show what is unseen and unread in a feed."),
    "mark": ("social", "Mark a feed's items as seen or read."),
    "reactions": ("reactions", "Like and unlike items, and count and list reactions."),
    "control": ("control", "Follow, mute, block or erase feeds."),
    "follow": ("follow", "Import a file of who follows whom."),
    "search": ("search", "Find records by words, prefixes or substrings."),
    "reindex": ("search", "Rebuild a collection's search index."),
    "series": ("series", "Define, append to and read time series."),
    "records": ("records", "Define collections, and read and write their records."),
    "flags": ("flags", "Open a feature to users gradually, or turn it off at once."),
    "features": ("flags", "Switch Rillfold's own features, and see what is cut off."),
    "cluster": ("cluster", "Show a cluster's members, or make one leave."),
    "drill": ("drill", "Break a local three-zone deployment, and report what held."),
    "backup": ("backup", "Write all data to a file that any engine restores."),
    "restore": ("backup", "Bring in the data of a backup."),
    "cold": ("cold", "Keep blobs of any size, coded across three sites."),
    "value": ("values", "Show or change a replicated value."),
    "roshi-server": ("roshi", "Stand in for Roshi's server."),
    "roshi-walker": ("roshi", "Stand in for Roshi's walker."),
    "completion": ("completion", "Print a shell's script for completing with Tab."),
}
"""Each command's module and summary. A module is imported only when its command runs."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        named = (name for name in COMMANDS if name.startswith(incomplete))
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=COMMANDS[name][1]) for name in named] + options

    def invoke(self, ctx: click.Context) -> Any:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        try:
            return super().invoke(ctx)
        except RillfoldError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rillfold")
def main() -> None:
    """Activity feeds, live stats and the records behind them."""
