"""Where a feed's items are kept.

A feed is the merge of several sets. One holds what was written to it directly. Each stream rule
that can produce its name has another, in that rule's *layer*. So a rule can be rebuilt beside the
old one, switched to in one write, and dropped, and no other item is touched.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import lru_cache

import msgspec

from rillfold.engines.contract import Cell, Column, Engine, Slice, prefixed
from rillfold.times import EARLIEST_US, now_us

type CatchUp = Callable[[Collection[str]], Awaitable[bool]]
"""Brings these streams' layers up to date, and says whether that took any work."""

SPACE = "feeds"
ID_BYTES = 8
BRIEF_READ_S = 1.0
"""Replaced views stay for at least this long, so a quicker read need not check for a switch."""

DIRECT = b"w"
"""Sorts above every layer's prefix, so that a direct item wins a tie."""
_LAYER = b"v"
_ROW = b"layers"
_OWNER = b"o"
_FLOOR = b"f"


class Layer(msgspec.Struct, frozen=True, array_like=True):
    id: bytes
    starts: bytes
    """The names of its feeds start with this..."""
    ends: bytes
    """...and end with this."""
    keep_us: int | None
    shown: bool
    """False while it is being built."""

    @property
    def prefix(self) -> bytes:
        return layer_prefix(self.id)

    def matching(self, feeds: Iterable[bytes]) -> Iterable[bytes]:
        return (feed for feed in feeds if feed.startswith(self.starts) and feed.endswith(self.ends))


def layer_prefix(layer_id: bytes) -> bytes:
    return _LAYER + layer_id


def feed_of(key: bytes) -> bytes:
    """The feed that a set is part of."""
    return key[1:] if key[:1] == DIRECT else key[1 + ID_BYTES :]


class Layers:
    """Every stream's layers, from the columns of the row `SLICE`."""

    SLICE = Slice(_ROW)
    FLOORS = prefixed(_ROW, _FLOOR)

    def __init__(self, columns: Sequence[Column]) -> None:
        self.read_s = time.monotonic()
        self._owned = [
            (column[1:].decode(), layer)
            for column, _, value in columns
            if column.startswith(_OWNER)
            for layer in _decode(value)
        ]
        stored = {column[1:]: stamp for column, stamp, _ in columns if column.startswith(_FLOOR)}
        self.floors = {
            layer.prefix: max(
                stored.get(layer.id, EARLIEST_US),
                now_us() - layer.keep_us if layer.keep_us else EARLIEST_US,
            )
            for _, layer in self._owned
        }
        """For each layer's prefix, the time below which its items have expired."""

    @property
    def streams(self) -> set[str]:
        return {owner for owner, _ in self._owned}

    @property
    def every(self) -> list[Layer]:
        """Shown, or still being built."""
        return [layer for _, layer in self._owned]

    @property
    def shown(self) -> list[Layer]:
        return [layer for _, layer in self._owned if layer.shown]

    def keys(self, feeds: Sequence[bytes]) -> list[bytes]:
        """The keys of all the sets that make up these feeds."""
        keys = [DIRECT + feed for feed in feeds]
        for _, layer in self._owned:
            if layer.shown:
                prefix = layer.prefix
                keys += [prefix + feed for feed in layer.matching(feeds)]
        return keys

    def owners(self, feeds: Sequence[bytes]) -> set[str]:
        """The streams that may write to these feeds."""
        return {owner for owner, layer in self._owned if any(layer.matching(feeds))}

    def expired(self, key: bytes, time_us: float) -> bool:
        return time_us < self.floors.get(key[: 1 + ID_BYTES], EARLIEST_US)

    @staticmethod
    def owner_cell(owner: str, stamp: int, layers: Sequence[Layer]) -> Cell:
        value = msgspec.msgpack.encode(layers) if layers else None
        return _ROW, _OWNER + owner.encode(), stamp, value, 0

    @staticmethod
    def floor_cell(layer_id: bytes, floor_us: int) -> Cell:
        return _ROW, _FLOOR + layer_id, floor_us, b"", 0


async def read_layers(engine: Engine) -> Layers:
    [columns] = await engine.rows.read(SPACE, [Layers.SLICE])
    return Layers(columns)


@lru_cache(maxsize=1024)
def _decode(value: bytes) -> tuple[Layer, ...]:
    return msgspec.msgpack.decode(value, type=tuple[Layer, ...])
