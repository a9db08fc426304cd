"""`rillfold stats`."""

from collections.abc import Iterator
from typing import Any, get_args

import click

from rillfold.api.blocking import Database
from rillfold.cli.options import completing, connect, json_option, store_options, stream_argument
from rillfold.cli.render import BLANK, bars, cell, note, print_json, print_table
from rillfold.stats.types import Answer, Grain, Query, Row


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
        _print(answer)


def _print(answer: Answer) -> None:
    lines = [line for row in answer.rows for line in _lines(row)]
    if lines:
        headers = list(dict.fromkeys(name for line in lines for name in line))
        columns = [[line.get(name, BLANK) for line in lines] for name in headers]
        if answer.rows[0].time:
            plotted = ("value", "p50") if ("value", "p50") in headers else ("value", "value")
            headers.append(("plot", ""))
            columns.append(bars([line.get(plotted) for line in lines]))
        print_table([name for _, name in headers], list(zip(*columns, strict=True)))
    else:
        note("No events in that range.")
    if answer.complete_from:
        note(f"Events from before {cell(answer.complete_from)} may be missing.")
    if answer.rebuilding:
        note("This metric is being rebuilt.")
    if answer.lag is None:
        note("The log cannot be reached, so recent events may be missing from these figures.")
    if answer.lag:
        note(f"Up to {answer.lag:,} log records are not in these figures yet.")
    if answer.skipped:
        note(f"{answer.skipped:,} earlier events are left out, as this metric cannot read them.")


def _lines(row: Row) -> Iterator[dict[tuple[str, str], Any]]:
    """A row's lines of the table, by (kind of column, its name)."""
    line: dict[tuple[str, str], Any] = {("time", "time"): row.time} if row.time else {}
    line |= {("tag", field): tag for field, tag in row.tags.items()}
    parts = row.value if isinstance(row.value, list) and row.value else [row.value]
    if not all(isinstance(part, dict) for part in parts):
        parts = [{"value": row.value}]
    bounds = {} if row.low is None else {"low": row.low, "high": row.high}
    for part in parts:
        yield line | {("value", name): value for name, value in (part | bounds).items()}
