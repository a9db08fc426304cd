"""`rillfold define`, `load`, `streams`, `dead-letters` and `drop`."""

from pathlib import Path
from typing import Any

import click

from rillfold.api.settings import read_document
from rillfold.cli.options import PATH, connect, json_option, store_options, stream_argument
from rillfold.cli.render import note, print_json, print_table, progress_bar
from rillfold.streams.types import Loaded
from rillfold.tables import printable, some


@click.command()
@stream_argument
@click.argument("file", type=PATH)
@click.option("--force", is_flag=True, help="Change a view even if its history cannot be rebuilt.")
@store_options
@json_option
def define(stream: str, file: Path, force: bool, as_json: bool, **given: Any) -> None:
    """Store STREAM's definition, from a TOML or JSON file.

    New and changed views are rebuilt from the log, under their names.
    """
    definition = read_document(file)
    with connect(create=True, **given) as db:
        info = db.streams.define(stream, definition, force=force)
        if info.rebuilding:
            note("Rebuilding from the log…")
        if info.rebuilding or (info.definition.archive and not info.definition.source):
            db.streams.wait(stream)
            info = db.streams.get(stream)
    if as_json:
        print_json(info)
    else:
        metrics, rules = len(info.definition.metrics), len(info.definition.feeds)
        parts = [some(metrics, "metric"), some(rules, "feed rule")]
        parts += [f"{len(info.definition.series)} series"] if info.definition.series else []
        parts += [f"an archive in {archive.to}"] if (archive := info.definition.archive) else []
        click.echo(printable(f"Defined {stream}: {', '.join(parts)}."))


@click.command()
@stream_argument
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="FILE...")
@click.option("--skip-bad", is_flag=True, help="Load the sound rows, and list the bad ones.")
@click.option("--allow-missing", is_flag=True, help="Accept a file that lacks a metric's field.")
@click.option("--again", is_flag=True, help="Count rows even if they were loaded before.")
@store_options
@json_option
def load(
    stream: str,
    files: tuple[Path, ...],
    skip_bad: bool,
    allow_missing: bool,
    again: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Send CSV, TSV, JSON, JSON Lines or Parquet files, gzipped or not, to STREAM.

    Each file is checked whole before any of it is written. Loading it again, after a failure or
    after it has grown, counts each row once.
    """
    results = []
    with connect(**given) as db:
        for file in files:
            with progress_bar(file.name) as progress:
                loaded = db.streams.load(
                    stream,
                    file,
                    skip_bad=skip_bad,
                    allow_missing=allow_missing,
                    again=again,
                    progress=progress,
                )
            results.append(loaded)
            _report(loaded, as_json)
        if db.streams.get(stream).definition.retention.lengths_us():
            db.streams.sweep()
    if as_json:
        print_json({"accepted": sum(loaded.accepted for loaded in results), "files": results})


@click.command()
@store_options
@json_option
def streams(as_json: bool, **given: Any) -> None:
    """List the streams."""
    with connect(**given) as db:
        found = db.streams.list()
    if as_json:
        print_json({"streams": found})
    else:
        rows = [(s.name, len(s.definition.feeds), ", ".join(s.definition.metrics)) for s in found]
        print_table(["stream", "feed rules", "metrics"], rows)


@click.command()
@stream_argument
@click.option("--limit", type=int, default=20, show_default=True, help="Records to show.")
@click.option("--partition", type=int, help="Only this partition.")
@store_options
@json_option
def dead_letters(
    stream: str, limit: int, partition: int | None, as_json: bool, **given: Any
) -> None:
    """List the latest records of STREAM's source that could not be read, and why."""
    with connect(**given) as db:
        found = db.streams.dead_letters(stream, limit=limit, partition=partition)
    if as_json:
        print_json(found)
        return
    if rows := [(d.time, d.partition, d.offset, d.reason, d.text[:60]) for d in found.letters]:
        print_table(["time", "partition", "offset", "reason", "begins"], rows)
    note(f"{some(found.count, 'dead letter')} in all.")


@click.command()
@stream_argument
@click.confirmation_option(prompt="Its events, stats and feed items will be gone. Drop it?")
@store_options
@json_option
def drop(stream: str, as_json: bool, **given: Any) -> None:
    """Drop STREAM, with its log, its stats and the feed items that it made. Its archive stays."""
    with connect(**given) as db:
        db.streams.drop(stream)
    if as_json:
        print_json({})
    else:
        click.echo(f"Dropped {stream}.")


def _report(loaded: Loaded, as_json: bool) -> None:
    for problem in loaded.problems:
        note(f"Skipped {loaded.path}, {problem}")
    if unlisted := loaded.skipped - len(loaded.problems):
        note(f"Skipped {unlisted:,} more.")
    if not as_json:
        parts = [f"loaded {some(loaded.accepted, 'event')}"]
        parts += [f"{loaded.repeated:,} loaded before"] * bool(loaded.repeated)
        parts += [f"{loaded.skipped:,} skipped"] * bool(loaded.skipped)
        click.echo(printable(f"{loaded.path}: {', '.join(parts)}."))
