"""`rillfold records`."""

from typing import IO, Any

import click
import msgspec

from rillfold.cli.options import connect, json_option, store_options
from rillfold.cli.render import note, print_json, print_table
from rillfold.errors import Conflict, Invalid, NotFound
from rillfold.operations import records as ops
from rillfold.records import rules
from rillfold.records.types import Record

_collection = click.argument("collection")
_id = click.argument("id")


@click.group()
def records() -> None:
    """Define collections, and read and write their records. FIELDS is a JSON object."""


@records.command()
@_collection
@click.option("--unique", metavar="FIELD", multiple=True, help="No two records share its value.")
@click.option("--search", metavar="FIELD", multiple=True, help="Its text can be searched.")
@click.option("--group", metavar="FIELD", help="Records that share it can change together.")
@store_options
@json_option
def define(
    collection: str,
    unique: tuple[str, ...],
    search: tuple[str, ...],
    group: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Define COLLECTION, or replace its definition."""
    with connect(create=True, **given) as db:
        defined = db.records.define(collection, unique=unique, search=search, group=group)
    print_json(defined) if as_json else note(f"Defined {collection}.")


@records.command()
@store_options
@json_option
def collections(as_json: bool, **given: Any) -> None:
    """List the collections."""
    with connect(**given) as db:
        found = db.records.collections()
    if as_json:
        print_json(ops.Collections(found))
    else:
        rows = [(c.name, ", ".join(c.unique), ", ".join(c.search), c.group or "") for c in found]
        print_table(["collection", "unique", "search", "group"], rows)


@records.command()
@_collection
@click.argument("fields")
@click.option("--id", help="The record's id.  [default: a Snowflake id]")
@store_options
@json_option
def create(collection: str, fields: str, id: str | None, as_json: bool, **given: Any) -> None:
    """Create a record."""
    with connect(**given) as db:
        _show(db.records.create(collection, _parse(fields, "FIELDS", dict), id=id), as_json)


@records.command("create-many")
@_collection
@click.argument("file", type=click.File("rb"))
@store_options
@json_option
def create_many(collection: str, file: IO[bytes], as_json: bool, **given: Any) -> None:
    """Create the records in FILE (or -), a JSON array of {"fields", "id"?}."""
    batch = _parse(file.read(), "FILE", list[ops.NewRecord])
    with connect(**given) as db:
        created = db.records.create_many(collection, map(msgspec.structs.astuple, batch))
    if as_json:
        print_json(created)
    if created.refused:
        raise Conflict(
            f"{len(created.refused):,} of {len(batch):,} records were refused, and the rest were"
            f" created. {next(iter(created.refused.values()))}"
        )
    note(f"Created {len(batch):,} records.")


@records.command()
@_collection
@_id
@store_options
@json_option
def get(collection: str, id: str, as_json: bool, **given: Any) -> None:
    """Show a record."""
    with connect(**given) as db:
        if (record := db.records.get(collection, id)) is None:
            raise rules.missing(collection, id)
    _show(record, as_json)


@records.command()
@_collection
@click.argument("field")
@click.argument("value")
@store_options
@json_option
def find(collection: str, field: str, value: str, as_json: bool, **given: Any) -> None:
    """Show the record that has VALUE in a unique FIELD."""
    with connect(**given) as db:
        if (record := db.records.find(collection, field, value)) is None:
            raise NotFound(f"No record in {collection!r} has the {field} {value!r}.")
    print_json(ops.FoundRecord(record)) if as_json else _table([record])


@records.command()
@_collection
@_id
@click.argument("fields", default="{}")
@click.option("--remove", metavar="FIELD", multiple=True, help="A field to take out.")
@store_options
@json_option
def patch(
    collection: str, id: str, fields: str, remove: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Set or remove some of a record's fields."""
    changes = _parse(fields, "FIELDS", dict)
    with connect(**given) as db:
        _show(db.records.patch(collection, id, changes, remove=remove), as_json)


@records.command()
@_collection
@_id
@store_options
@json_option
def delete(collection: str, id: str, as_json: bool, **given: Any) -> None:
    """Delete a record, and show what it held."""
    with connect(**given) as db:
        _show(db.records.delete(collection, id), as_json)


@records.command("list")
@_collection
@click.option("--limit", type=int, default=ops.DEFAULT_PAGE, show_default=True, help="Records.")
@click.option("--cursor", help="Where to go on from, as printed under the page before.")
@store_options
@json_option
def list_(collection: str, limit: int, cursor: str | None, as_json: bool, **given: Any) -> None:
    """Show a page of records, by id."""
    with connect(**given) as db:
        page = db.records.list(collection, limit, cursor)
    if as_json:
        print_json(page)
        return
    _table(page.records) if page.records else note("No records.")
    if page.next:
        note(f"More records: --cursor {page.next}")


@records.command()
@click.option("--count", type=int, default=1, show_default=True, help="Ids to make.")
@store_options
@json_option
def ids(count: int, as_json: bool, **given: Any) -> None:
    """Make Snowflake ids."""
    with connect(**given) as db:
        made = db.records.new_ids(count)
    print_json(ops.NewIds(made)) if as_json else click.echo("\n".join(made))


@records.command("group")
@click.argument("name", metavar="GROUP")
@store_options
@json_option
def group_(name: str, as_json: bool, **given: Any) -> None:
    """Show all the records of GROUP at one moment, and its version."""
    with connect(**given) as db:
        snapshot = db.records.read_group(name)
    if as_json:
        print_json(snapshot)
        return
    rows = [
        (collection, id, fields)
        for collection, share in snapshot.collections.items()
        for id, fields in sorted(share.records.items())
    ]
    print_table(["collection", "id", "fields"], rows)
    note(f"Version {snapshot.version}.")


@records.command()
@click.argument("name", metavar="GROUP")
@click.argument("file", type=click.File("rb"))
@store_options
def commit(name: str, file: IO[bytes], **given: Any) -> None:
    """Apply the writes in FILE (or -) to GROUP together.

    FILE is JSON: {"version": N, "reads": [...], "writes": [...]}, as over HTTP.
    """
    body = _parse(file.read(), "FILE", ops.Transaction)
    with connect(**given) as db:
        db.records.commit(name, body.writes, reads=body.reads, version=body.version)
    note("Committed.")


def _parse(text: str | bytes, what: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{what} is not the JSON that this takes: {error}.") from None


def _show(record: Record, as_json: bool) -> None:
    print_json(record) if as_json else _table([record])


def _table(found: list[Record]) -> None:
    print_table(["id", "fields"], [(record.id, record.fields) for record in found])
