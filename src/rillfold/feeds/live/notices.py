"""What a writer tells the processes that have watchers."""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from rillfold import limits

type Kind = Literal["add", "remove", "edit", "follows", "burst", "failure", "marks"]
"""The first three carry an item, and the next three are reasons to reload. The last says that
some of a feed's items were marked seen or read."""

type Rank = tuple[int, bool, int]
"""(an item's time, removed, the stamp of its edit): the later of two notices is greater."""

PACK_BYTES = 256 * limits.KIB
"""A message takes no further notice once it is this large."""


class Notice(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Kind
    feed: bytes
    id: bytes = b""
    rank: Rank = (0, False, 0)
    item: bytes = b""
    """As JSON."""


def topic(feed: bytes) -> str:
    return "feed:" + feed.decode()


def pack(notices: Sequence[Notice]) -> Iterator[bytes]:
    start = size = 0
    for end, notice in enumerate(notices, 1):
        size += len(notice.feed) + len(notice.id) + len(notice.item) + 40
        if size >= PACK_BYTES or end == len(notices):
            yield msgspec.msgpack.encode(notices[start:end])
            start, size = end, 0


unpack = msgspec.msgpack.Decoder(list[Notice]).decode
