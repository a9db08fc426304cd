"""Where points are kept.

A *bucket* is a row with one key's points for one span of time. A *page* is a row that lists which
of 65,536 successive buckets hold anything, and a key's *root* lists its pages. So a read skips
empty time in one step, and no row grows with a series' age by more than a column a page.

The span is part of every address. A series whose span has changed, or that two processes defined
differently at once, has a *lane* of buckets for each span, and readers merge them.
"""

import struct
from typing import NamedTuple

from rillfold.errors import Invalid
from rillfold.times import DAY, EARLIEST_US, duration_us

# A backup copies spaces in the order of their names, which is the order that these need: no point
# without its place in the index, and no freed bucket without the floor that hides it.
POINTS, INDEX, SPACE = "points", "ranges", "series"

ID_BYTES = 8
PAGE_BITS = 16
ROOT, PAGE = b"r", b"p"
NUMBER_BYTES = 8

_BIAS = 2**63
_PAIR = struct.Struct(">QQ")


class Table(NamedTuple):
    """All the keys of one series."""

    id: bytes
    span_us: int
    keep_us: int | None


def span_us(span: str) -> int:
    if (length_us := duration_us(span, "span")) > 366 * DAY:
        raise Invalid(f"span is at most 1y, so that no row grows for ever, not {span!r}.")
    return length_us


def number(value: int) -> bytes:
    """Sorts as the number does, negative or not."""
    return (value + _BIAS).to_bytes(NUMBER_BYTES)


def read_number(stored: bytes) -> int:
    return int.from_bytes(stored[:NUMBER_BYTES]) - _BIAS


def pair(span_us: int, value: int) -> bytes:
    return _PAIR.pack(span_us, value + _BIAS)


def read_pair(stored: bytes, at: int = 0) -> tuple[int, int]:
    span_us, value = _PAIR.unpack_from(stored, at)
    return span_us, value - _BIAS


def root_row(table_id: bytes, key: bytes) -> bytes:
    """Its columns are `pair(span, page)`."""
    return table_id + ROOT + key


def page_row(table_id: bytes, key: bytes, span_us: int, page: int) -> bytes:
    """Its columns are `number(bucket)`."""
    return table_id + PAGE + pair(span_us, page) + key


def read_page_row(row: bytes) -> tuple[bytes, int, int]:
    """(key, span, page)."""
    return row[ID_BYTES + 1 + _PAIR.size :], *read_pair(row, ID_BYTES + 1)


def bucket_row(table_id: bytes, key: bytes, span_us: int, bucket: int) -> bytes:
    """Its columns are `number(time) + id`."""
    return table_id + pair(span_us, bucket) + key


def floor_place(table_id: bytes) -> tuple[bytes, bytes]:
    """The cell whose stamp is the time below which points may have been freed."""
    return table_id, b"floor"


NO_FLOOR = EARLIEST_US
