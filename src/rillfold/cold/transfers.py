"""A blob's bytes on their way in or out."""

import re
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from typing import ClassVar, NamedTuple

from rillfold.cold.types import Blob
from rillfold.errors import Invalid

_RANGE = re.compile(r"bytes=(\d{0,20})-(\d{0,20})", re.ASCII | re.IGNORECASE)


class Upload:
    """A request's body, of any size. Each attempt to send it calls `open`."""

    def __init__(self, open: Callable[[], AsyncIterable[bytes]]) -> None:
        self.open = open


class Download(NamedTuple):
    """A reply with the bytes from `start` up to `end`. Whoever gets it must close `pieces`."""

    blob: Blob
    start: int
    end: int
    pieces: AsyncGenerator[bytes]
    partial: bool = False
    """Whether it answers a range."""

    @property
    def status(self) -> int:
        return 206 if self.partial else 200


class OutOfRange(Invalid):
    """The range starts at or past the blob's end."""

    code = "out_of_range"
    status: ClassVar[int] = 416


def span(header: str | None, size_bytes: int) -> tuple[int, int] | None:
    """What a `Range` header selects. As HTTP allows, all but a single range of bytes is ignored."""
    match = _RANGE.fullmatch(header or "")
    if not match or not any(match.groups()):
        return None
    if not match[1]:
        start, end = max(0, size_bytes - int(match[2])), size_bytes
    elif match[2] and int(match[2]) < int(match[1]):
        return None
    else:
        start, end = int(match[1]), min(int(match[2] or size_bytes) + 1, size_bytes)
    if start >= end:
        raise OutOfRange(f"The range {header} is outside the blob, which has {size_bytes:,} bytes.")
    return start, end
