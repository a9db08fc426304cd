"""`rillfold search` and `rillfold reindex`."""

from typing import Any, get_args

import click

from rillfold.cli.options import connect, index_option, json_option, store_options
from rillfold.cli.render import note, print_json, print_table
from rillfold.operations.search import DEFAULT_RESULTS
from rillfold.search.types import Match


@click.command()
@click.argument("collection")
@click.argument("words", nargs=-1, required=True)
@click.option("--match", type=click.Choice(get_args(Match)), default="substring", show_default=True)
@click.option("--limit", type=int, default=DEFAULT_RESULTS, show_default=True)
@click.option(
    "--wait", is_flag=True, help="First bring the index up to date, however long that is."
)
@index_option
@store_options
@json_option
def search(
    collection: str,
    words: tuple[str, ...],
    match: Match,
    limit: int,
    wait: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Find the records of COLLECTION that have all the WORDS, whole or in part."""
    with connect(**given) as db:
        found = db.records.search(collection, " ".join(words), match=match, limit=limit, wait=wait)
    if as_json:
        print_json(found)
        return
    if found.records:
        print_table(["id", "fields"], [(record.id, record.fields) for record in found.records])
    else:
        note("No records.")
    if found.more:
        note("More records match. Add a word, or raise --limit.")
    if not found.complete:
        note("The index is behind, so records may be missing. --wait lets it catch up.")


@click.command()
@click.argument("collection")
@index_option
@store_options
def reindex(collection: str, **given: Any) -> None:
    """Make every server rebuild its index of COLLECTION. Searches go on meanwhile."""
    with connect(**given) as db:
        db.records.reindex(collection)
    click.echo(f"Rebuilt the index of {collection}.")
