"""Small requests that arrive together are checked together, and logged in one append.

Checking a hundred events costs little more than checking one. Each request still stands or falls
by itself, as `intake.pack_body` would have it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from rillfold.concurrency import Batcher, compute
from rillfold.errors import RillfoldError
from rillfold.streams import intake
from rillfold.streams.catalog import Stream
from rillfold.streams.digest import Digest
from rillfold.streams.files import CHUNK_BYTES, Expected, may_be_lines, open_body
from rillfold.streams.files.json_lines import plain_line_ends
from rillfold.streams.files.reader import is_utf8
from rillfold.streams.intake import BATCH_ROWS, Checked, Parcel

type Get = Callable[[], Awaitable[Stream]]
type Append = Callable[[Stream, Sequence[Parcel]], Awaitable[object]]
type _Packed = tuple[Sequence[int | Exception], list[Parcel]]
"""For each of some requests, how many events it has or why it is refused; and their parcels."""

SMALL_BYTES = len(b"{}\n") * BATCH_ROWS - 1
"""A body of JSON up to this size is always one batch."""
BYTES_PER_ITEM = 512
"""For judging whether a crowd of requests is worth a thread."""


class Request(NamedTuple):
    body: bytes
    media_type: str
    key: bytes | None


class Reception:
    """Takes the small requests for one stream."""

    def __init__(self, get: Get, append: Append, *, in_turn: bool = False) -> None:
        """`in_turn` is for a log that takes one append at a time. The next crowd then gathers
        until that is done, since checking it sooner would only cut it into smaller ones."""
        self._check = Batcher(partial(_check_all, get, append, in_turn))

    async def send(self, request: Request) -> int:
        count, appended = await self._check(request)
        await asyncio.shield(appended)
        return count


async def _check_all(
    get: Get, append: Append, in_turn: bool, requests: list[Request]
) -> list[tuple[int, asyncio.Future[object]] | Exception]:
    stream = await get()
    stream.check_writable()
    size = sum(len(request.body) for request in requests) // BYTES_PER_ITEM
    packs = await compute(size, partial(_pack, stream, requests))
    # Each waits only for the partitions that it needs.
    needs = [frozenset([parcel.partition for parcel in parcels]) for _, parcels in packs]
    shared: dict[frozenset[int], list[Parcel]] = defaultdict(list)
    for need, (_, parcels) in zip(needs, packs, strict=True):
        shared[need] += parcels
    appended = {need: asyncio.ensure_future(append(stream, shared[need])) for need in shared}
    if in_turn:
        await asyncio.wait(appended.values())
    return [
        outcome if isinstance(outcome, Exception) else (outcome, appended[need])
        for need, (outcomes, _) in zip(needs, packs, strict=True)
        for outcome in outcomes
    ]


def _pack(stream: Stream, requests: Sequence[Request]) -> list[_Packed]:
    """Halves a crowd until its odd requests are alone."""
    with suppress(Exception):  # It will recur for the request that caused it.
        if packs := _pack_together(stream, requests):
            return packs
    if half := len(requests) // 2:
        return _pack(stream, requests[:half]) + _pack(stream, requests[half:])
    try:
        parcels = intake.pack_body(stream, *requests[0])
    except Exception as error:
        return [([error], [])]
    return [([sum(parcel.batch.count for parcel in parcels)], parcels)]


def _pack_together(stream: Stream, requests: Sequence[Request]) -> list[_Packed] | None:
    """None unless they are all sound, and would fit in one batch."""
    digester = stream.digester
    bodies = [_as_lines(request, digester.expected) for request in requests]
    if not all(bodies) or len(lines := b"".join(bodies)) > CHUNK_BYTES:
        return None
    ends = plain_line_ends(lines)
    if ends is None or len(ends) > BATCH_ROWS or not is_utf8(lines):
        return None
    checked = intake.check(digester, digester.parse(lines, len(ends)), lines)
    if checked.digest.problems:
        return None
    spans = list(pairwise(ends.searchsorted([0, *accumulate(map(len, bodies))]).tolist()))
    if len(requests) == 1 or not any(request.key for request in requests):
        parcels = intake.pack(checked, stream.partitions, intake.part_key(requests[0].key, 0))
        return [([stop - start for start, stop in spans], parcels)]
    # A key stands for its own request's events, so each request is a batch.
    packs: list[_Packed] = []
    ids = checked.digest.ids
    for request, body, (start, stop) in zip(requests, bodies, spans, strict=True):
        digest = Digest(ids and ids[start:stop], {}, {})
        part = Checked(body, stop - start, checked.arrived_us + start, digest)
        parcels = intake.pack(part, stream.partitions, intake.part_key(request.key, 0))
        packs.append(([part.size], parcels))
    return packs


def _as_lines(request: Request, expected: Expected) -> bytes:
    """A body of JSON as lines that are yet to be checked, and any other as nothing."""
    body, media_type, _ = request
    if may_be_lines(body, media_type):
        return body if body.endswith(b"\n") else body + b"\n"
    if body.startswith(b"[{"):
        try:
            with open_body(body, media_type, expected) as reader:
                rows = reader.take(BATCH_ROWS)
        except RillfoldError:
            return b""
        return b"" if rows.problems else rows.events
    return b""
