"""`rillfold stats`."""

from typing import Any, get_args

import click

from rillfold.api.blocking import Database
from rillfold.cli.options import completing, connect, json_option, store_options, stream_argument
from rillfold.cli.render import note, print_json, print_lines
from rillfold.stats.chart import caveats, tabulate
from rillfold.stats.types import Grain, Query


def _metrics(db: Database, given: dict[str, Any]) -> list[str]:
    return list(db.streams.get(given["stream"]).definition.metrics)


@click.command()
@stream_argument
@click.argument("metric", required=False, shell_complete=completing(_metrics))
@click.option("--from", "start", metavar="TIME", help="RFC 3339, a date or epoch seconds.")
@click.option("--to", "stop", metavar="TIME", help="The end, which is not included.")
@click.option("--last", metavar="LENGTH", help="Such as 24h or 7d, snapped to buckets.")
@click.option("--every", type=click.Choice(get_args(Grain)), help="A row for each bucket.")
@click.option("--by", multiple=True, metavar="FIELD", help="A row for each tag. May repeat.")
@click.option("--where", multiple=True, metavar="FIELD=VALUE", help="Only this tag. May repeat.")
@click.option("--fill", is_flag=True, help="Show empty buckets too.")
@click.option("--order", metavar="KEY", help="value, time or a field. -value is highest first.")
@click.option("--limit", type=int, help="Rows to show.")
@store_options
@json_option
def stats(
    stream: str, metric: str | None, where: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Show METRIC of STREAM as a table, with a plot for a series."""
    query = {name: given.pop(name) for name in Query.__struct_fields__ if name in given}
    tags: dict[str, list[str]] = {}
    for condition in where:
        field, equals, tag = condition.partition("=")
        if not equals:
            raise click.BadParameter(f"{condition!r} is not FIELD=VALUE", param_hint="--where")
        tags.setdefault(field, []).append(tag)
    with connect(**given) as db:
        answer = db.stats.query(stream, metric, where=tags, **query)
    if as_json:
        print_json(answer)
    else:
        print_lines(tabulate(answer.rows))
        for caveat in caveats(answer):
            note(caveat)
