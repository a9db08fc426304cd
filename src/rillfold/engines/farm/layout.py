"""The names of things in Redis, and the bytes of a row's cell.

Roshi's key K is the sorted sets `K+` and `K-`. Every other name starts with `rillfold:` and
ends in a letter, so no key that Roshi's protocol can name is one of them.
"""

import re
import struct
from functools import lru_cache
from typing import NamedTuple

from rillfold.engines.contract import STAMP_MAX
from rillfold.errors import Invalid

ROSHI_SPACE = "roshi"
LIVE, DELETED, ROW = b"L", b"D", b"R"

_OUR_NAME = re.compile(rb"rillfold:([^:]+):(.*)([LDR])", re.DOTALL)
_ROSHI_PARTS = {b"+": LIVE, b"-": DELETED}


class Name(NamedTuple):
    """What a Redis key holds: the `LIVE` or `DELETED` members of a set, or a `ROW`."""

    space: str
    key: bytes
    part: bytes

    def encode(self) -> bytes:
        prefix, suffix = affixes(self.space, self.part)
        return prefix + self.key + suffix


@lru_cache(1024)
def affixes(space: str, part: bytes) -> tuple[bytes, bytes]:
    """What goes before and after a key to name one part of it."""
    if space == ROSHI_SPACE and part != ROW:
        return b"", b"+" if part == LIVE else b"-"
    if not space or ":" in space or not space.isascii():
        raise Invalid(f"{space!r} cannot name a space.")
    return b"rillfold:%b:" % space.encode(), part


def parse_name(name: bytes) -> Name | None:
    """None for a key that belongs to someone else."""
    if part := _ROSHI_PARTS.get(name[-1:]):
        return Name(ROSHI_SPACE, name[:-1], part)
    match = _OUR_NAME.fullmatch(name)
    if not match or not match[1].isascii():
        return None
    parsed = Name(match[1].decode(), match[2], match[3])
    return parsed if parsed.encode() == name else None


# A cell is stored as one record: column, COLUMN_END, stamp, expiry, deleted, value. Records sort
# as bytes by column and then by `cell_rank`, so Redis compares them and Lua's doubles never do.
COLUMN_END = b"\x00\x01"
PAST_COLUMN = b"\x00\x02"
_HEADER = struct.Struct(">QQ?")


def escape(column: bytes) -> bytes:
    """Keeps the order of columns, and keeps `COLUMN_END` out of them."""
    return column.replace(b"\x00", b"\x00\xff")


def encode_record(column: bytes, stamp: int, value: bytes | None, expires: int) -> bytes:
    header = _HEADER.pack(stamp + STAMP_MAX, expires, value is None)
    return b"".join((escape(column), COLUMN_END, header, value or b""))


def escaped_column(record: bytes) -> bytes:
    return record[: record.index(COLUMN_END)]


def decode_record(record: bytes) -> tuple[bytes, int, bytes | None, int]:
    """(column, stamp, value or None for a delete, expiry)."""
    end = record.index(COLUMN_END)
    stamp, expires, deleted = _HEADER.unpack_from(record, end + 2)
    value = None if deleted else record[end + 2 + _HEADER.size :]
    return record[:end].replace(b"\x00\xff", b"\x00"), stamp - STAMP_MAX, value, expires
