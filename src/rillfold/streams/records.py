"""What a stream keeps in its log: batches of events, each in an envelope."""

import os
from collections.abc import Collection
from compression import zstd
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from rillfold.errors import Unreadable

FORMAT_VERSION = 1
COMPRESS_FROM_BYTES = 1024


class Batch(msgspec.Struct, array_like=True):
    version: int
    nonce: bytes
    """Tells this batch from every other, copies included."""
    key: bytes | None
    """Of all the batches with one key, only the first counts."""
    load: str | None
    """The tag of the load that brought it."""
    arrived_us: int
    """When the first event arrived. Each next one is a microsecond later, to keep the order."""
    count: int
    compressed: bool
    body: bytes
    struck: tuple[int, ...] = ()
    """The indexes of erased events. Each leaves a blank, so that the others keep their places."""

    @classmethod
    def pack(
        cls, lines: bytes, count: int, arrived_us: int, key: bytes | None, load: str | None
    ) -> Self:
        compressed = len(lines) >= COMPRESS_FROM_BYTES
        body = zstd.compress(lines, 1) if compressed else lines
        return cls(FORMAT_VERSION, os.urandom(8), key, load, arrived_us, count, compressed, body)

    @classmethod
    def decode(cls, payload: bytes) -> Batch:
        try:
            batch = _decode(payload)
        except msgspec.DecodeError as error:
            raise Unreadable(f"A record in the log is damaged: {error}.") from error
        if batch.version > FORMAT_VERSION:
            raise Unreadable("The log has records from a newer release. Upgrade Rillfold.")
        return batch

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def without(self, indexes: Collection[int]) -> Self:
        lines = self.lines().split(b"\n")
        for index in indexes:
            lines[index] = b"{}"
        blanked = self.pack(b"\n".join(lines), self.count, self.arrived_us, self.key, self.load)
        blanked.nonce, blanked.struck = self.nonce, tuple(sorted({*self.struck, *indexes}))
        return blanked

    @property
    def size(self) -> int:
        """Of its lines."""
        if self.compressed:
            return zstd.get_frame_info(self.body).decompressed_size or 0
        return len(self.body)

    def lines(self) -> bytes:
        try:
            return zstd.decompress(self.body) if self.compressed else self.body
        except zstd.ZstdError as error:
            raise Unreadable(f"A record in the log is damaged: {error}.") from error


_decode = msgspec.msgpack.Decoder(Batch).decode


def arrivals(firsts_us: list[int], counts: list[int]) -> NDArray[np.int64]:
    """The arrival time of each event of some batches."""
    before = np.cumsum(counts) - counts
    starts_us: NDArray[np.int64] = np.repeat(firsts_us - before, counts)
    return starts_us + np.arange(len(starts_us))
