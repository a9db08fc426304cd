"""An answer as text: a table, with a plot for a series."""

from collections.abc import Iterator, Sequence
from typing import Any

from rillfold.stats.types import Answer, Row
from rillfold.tables import BLANK, bars, cell, table


def tabulate(rows: Sequence[Row]) -> list[str]:
    """The table's lines, the header first. No rows give no lines."""
    lines = [line for row in rows for line in _lines(row)]
    if not lines:
        return []
    headers = list(dict.fromkeys(name for line in lines for name in line))
    columns = [[line.get(name, BLANK) for line in lines] for name in headers]
    if rows[0].time:
        plotted = ("value", "p50") if ("value", "p50") in headers else ("value", "value")
        headers.append(("plot", ""))
        columns.append(bars([line.get(plotted) for line in lines]))
    return table([name for _, name in headers], list(zip(*columns, strict=True)))


def caveats(answer: Answer) -> Iterator[str]:
    """What a reader of the rows should know."""
    if not answer.rows:
        yield "No events in that range."
    if answer.complete_from:
        yield f"Events from before {cell(answer.complete_from)} may be missing."
    if answer.rebuilding:
        yield "This metric is being rebuilt."
    if answer.lag is None:
        yield "The log cannot be reached, so recent events may be missing from these figures."
    if answer.lag:
        yield f"Up to {answer.lag:,} log records are not in these figures yet."
    if answer.skipped:
        yield f"{answer.skipped:,} earlier events are left out, as this metric cannot read them."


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
