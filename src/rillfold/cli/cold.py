"""`rillfold cold`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rillfold.api.blocking import Database
from rillfold.cli.options import PATH, connect, json_option, settings, store_options
from rillfold.cli.render import note, print_json, print_table, progress_bar
from rillfold.cold.shards import SHARDS
from rillfold.errors import Invalid, Unavailable, Unreadable
from rillfold.operations.store import MEMORY, scheme_of
from rillfold.tables import cell, printable, some

STANDARD = Path("-")


def _options[Command: Callable[..., Any]](command: Command) -> Command:
    return store_options(json_option(command))


def _connect(given: dict[str, Any]) -> Database:
    """The sites need no store. A server is used if it is the store, unless --sites is given."""
    if given["sites"] or scheme_of(settings(**given).store) not in ("http", "https"):
        given["store"] = MEMORY
    return connect(**given)


def _is_stream(file: Path) -> bool:
    return file.exists() and not (file.is_file() or file.is_dir())


def _warn_of(unreached: list[str]) -> None:
    for place in unreached:
        note(f"{place} was down or empty. The next scrub that reaches it brings it up to date.")


@click.group()
def cold() -> None:
    """Keep blobs of any size, coded across three sites.

    Give the sites with --sites A,B,C, or a server that has them with --store.
    """


@cold.command()
@click.argument("name")
@click.argument("file", type=PATH)
@_options
def put(name: str, file: Path, as_json: bool, **given: Any) -> None:
    """Store FILE, or - for standard input, as the blob NAME. It replaces any other of that name."""
    with _connect(given) as db:
        stored = db.cold.put(name, sys.stdin.buffer if file == STANDARD else file)
    _warn_of(stored.unreached)
    if as_json:
        print_json(stored)
    else:
        size = some(stored.size_bytes, "byte")
        click.echo(printable(f"Stored {name}: {size}, in {stored.shards} of {SHARDS} shards."))


@cold.command()
@click.argument("name")
@click.argument("file", type=PATH)
@_options
def get(name: str, file: Path, as_json: bool, **given: Any) -> None:
    """Write the blob NAME to FILE, which appears once it is whole, or to - for standard output."""
    if file == STANDARD or _is_stream(file):
        if as_json:
            raise Invalid("--json needs a regular file to write to.")
        with _connect(given) as db, click.open_file(str(file), "wb") as output:
            output.writelines(db.cold.stream(name))
        return
    with _connect(given) as db, progress_bar(name) as progress:
        blob = db.cold.download(name, file, progress=progress)
    if blob.shards < SHARDS:
        note(f"Only {blob.shards} of its {SHARDS} shards are in reach. Run `rillfold cold scrub`.")
    if as_json:
        print_json(blob)
    else:
        click.echo(printable(f"Wrote {file}: {some(blob.size_bytes, 'byte')}."))


@cold.command("list")
@click.argument("prefix", default="")
@click.option("--limit", default=100, show_default=True, help="Blobs in a page.")
@click.option("--cursor", help="From the end of the page before.")
@_options
def list_(prefix: str, limit: int, cursor: str | None, as_json: bool, **given: Any) -> None:
    """List the blobs whose names start with PREFIX."""
    with _connect(given) as db:
        page = db.cold.list(prefix, limit=limit, cursor=cursor)
    if as_json:
        print_json(page)
        return
    rows = [(b.name, b.size_bytes, b.time.replace(microsecond=0), b.shards) for b in page.blobs]
    print_table(["name", "bytes", "time", "shards"], rows)
    if page.next:
        note(f"There are more: --cursor {page.next}")


@cold.command()
@click.argument("name")
@_options
def delete(name: str, as_json: bool, **given: Any) -> None:
    """Delete the blob NAME, if there is one, and remove its shards."""
    with _connect(given) as db:
        deleted = db.cold.delete(name)
    _warn_of(deleted.unreached)
    if as_json:
        print_json(deleted)
    else:
        click.echo(printable(f"{name} is gone."))


@cold.command()
@click.option("--quick", is_flag=True, help="Look only for missing shards and leftovers.")
@click.option("--mb-per-s", type=float, help="The most to read and write.  [default: 50]")
@_options
def scrub(quick: bool, mb_per_s: float | None, as_json: bool, **given: Any) -> None:
    """Check every shard, and write anew those that are missing or damaged.

    It fails if a blob is left lost, or short of shards.
    """
    with _connect(given) as db:
        found = db.cold.scrub(quick=quick, mb_per_s=mb_per_s)
    _warn_of(found.unreached)
    if as_json:
        print_json(found)
    else:
        click.echo(
            f"Checked {some(found.blobs, 'blob')}: repaired {some(found.repaired, 'shard')}, and"
            f" removed {found.removed:,} left over."
        )
    if found.lost:
        names = ", ".join(map(repr, found.lost_names))
        raise Unreadable(f"Too few sound shards are left of {some(found.lost, 'blob')}: {names}.")
    if found.degraded:
        raise Unavailable(f"Shards are still missing from {some(found.degraded, 'blob')}.")


@cold.command()
@_options
def status(as_json: bool, **given: Any) -> None:
    """Show which places answer, and what the last scrub found."""
    with _connect(given) as db:
        found = db.cold.status()
    if as_json:
        print_json(found)
        return
    rows = [(place.site, place.location, place.problem or "up") for place in found.places]
    print_table(["site", "place", "state"], rows)
    when = cell(found.scrubbed.replace(microsecond=0)) if found.scrubbed else "never"
    click.echo(f"Last full scrub: {when}. Degraded: {found.degraded:,}. Lost: {found.lost:,}.")
