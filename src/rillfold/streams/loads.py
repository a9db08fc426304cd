"""The files that a stream has loaded, each as one cell."""

from collections.abc import Sequence
from pathlib import PurePath

import msgspec

from rillfold import checks
from rillfold.engines.contract import Engine, prefixed
from rillfold.errors import Conflict, Invalid, NotFound
from rillfold.streams.catalog import SPACE, Stream
from rillfold.streams.types import SHORT_ID, Load
from rillfold.times import to_us


async def read(engine: Engine, stream: Stream, head: str = "") -> list[Load]:
    """The loads of files that begin with the same row, or all of them, the oldest first."""
    [columns] = await engine.rows.read(SPACE, [prefixed(_row(stream), head.encode())])
    found = [msgspec.json.decode(value or b"", type=Load) for _, _, value in columns]
    return sorted(found, key=lambda load: load.time)


async def note(engine: Engine, stream: Stream, load: Load) -> None:
    """Records that a load has begun, or is done."""
    stream.check_writable()
    if load.unloaded:
        raise Invalid("A load is taken out by `unload`.")
    if load.done and not any(await engine.rows.get(SPACE, [_place(stream, load)])):
        raise Conflict(
            f"The stream {stream.name!r} was dropped and defined anew while {load.path} was"
            " loaded. Load it again."
        )
    await write(engine, stream, load)
    # An unload also writes before it reads, so one of the two sees the other.
    needed = {load.tag, None if load.done else load.extends}
    if any(o.unloaded and o.tag in needed for o in await read(engine, stream, load.head)):
        raise Conflict(f"Rows of {load.path} were unloaded while it was loaded. Load it again.")


async def write(engine: Engine, stream: Stream, load: Load) -> None:
    phase = 2 if load.unloaded else int(load.done)
    stamp = (phase << 60) + to_us(load.time)
    await engine.rows.write(SPACE, [(*_place(stream, load), stamp, msgspec.json.encode(load), 0)])


def find(stream: Stream, loads: Sequence[Load], name: str) -> Load:
    """By the start of its id, its path or its file's name. One that stands comes first."""
    by_id = [load for load in loads if len(name) >= SHORT_ID and load.id.startswith(name)]
    found = by_id or [load for load in loads if name in (load.path, PurePath(load.path).name)]
    standing = [load for load in found if not load.unloaded]
    if not found:
        raise NotFound(
            f"The stream {stream.name!r} has no load {name!r:.200}."
            f" `rillfold loads {stream.name}` lists them."
        )
    if len(standing) > 1:
        ids = ", ".join(f"{load.id[:SHORT_ID]} ({load.rows:,} rows)" for load in standing[-10:])
        raise Conflict(f"{name!r} was loaded {len(standing)} times. Name one by its id: {ids}.")
    return (standing or found)[-1]


def unneeded(loads: Sequence[Load]) -> set[str]:
    """The tags of the unloaded loads whose rows no standing load counts on."""
    parents = {load.tag: load.extends for load in loads}
    for load in (load for load in loads if not load.unloaded):
        tag: str | None = load.tag
        while tag in parents:
            tag = parents.pop(tag)
    return set(parents)


def heirs(loads: Sequence[Load], tag: str) -> list[str]:
    """The ids of the standing loads that count on a load's rows."""
    line, found = {tag}, []
    for load in sorted(loads, key=lambda load: load.rows):
        if load.extends in line:
            line.add(load.tag)
            found += [] if load.unloaded else [load.id]
    return found


def _row(stream: Stream) -> bytes:
    return stream.id + b"loads"


def _place(stream: Stream, load: Load) -> tuple[bytes, bytes]:
    return _row(stream), checks.name(load.head + load.tag, "A load's id")
