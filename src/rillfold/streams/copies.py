"""Telling the first record or event with some key from its later copies.

A key always goes to the same partition, and partitions fold in order. So the first position seen
for a key is the lowest, every folder finds the same one, and no lock is needed. Keys never expire:
a copy that came after its key had gone would count twice.
"""

from collections.abc import Sequence
from functools import partial

import msgspec

from rillfold.algebra.lww import Version
from rillfold.concurrency import compute
from rillfold.engines.contract import Cell, Engine
from rillfold.streams.catalog import derive_id

SPACE = "seen"
SCOPE_BYTES = 16
STEP_KEYS = 20_000

_Sighting = tuple[bytes, int, int]
"""(16-byte hash of a key, its record's offset, its index in the record)."""
_encode = msgspec.msgpack.Encoder().encode


def scope_of(owner: bytes, region: str, id_template: str | None) -> bytes:
    """What the rows of one kind of key start with: of events' ids, or for None of batches' keys.

    The owner is an epoch, or the stream's id until it has had one.
    """
    return owner + derive_id(region, id_template)


async def find_copies(
    engine: Engine, scope: bytes, source: bytes, sightings: Sequence[_Sighting]
) -> list[bool]:
    """Which of these sightings, in log order, are not their key's first within the scope."""
    copies: list[bool] = []
    for start in range(0, len(sightings), STEP_KEYS):
        part = sightings[start : start + STEP_KEYS]
        places = [(scope + bytes([key[0], key[1] & 15]), key[1:]) for key, _, _ in part]
        stored = await engine.rows.get(SPACE, places)
        found, firsts = await compute(len(part), partial(_sort_out, source, part, places, stored))
        # A first sighting is written even if it was stored: it may be on too few replicas.
        await engine.rows.write(SPACE, firsts)
        copies += found
    return copies


def _sort_out(
    source: bytes,
    sightings: Sequence[_Sighting],
    places: Sequence[tuple[bytes, bytes]],
    stored: Sequence[Version | None],
) -> tuple[list[bool], list[Cell]]:
    copies = []
    firsts: dict[bytes, Cell] = {}
    for (key, offset, index), place, version in zip(sightings, places, stored, strict=True):
        position = source + _encode((offset, index))
        # A position in any other source is in an earlier log.
        copy = key in firsts or (version is not None and version[1] != position)
        if not copy:
            firsts[key] = (*place, -offset, position, 0)
        copies.append(copy)
    return copies, list(firsts.values())
