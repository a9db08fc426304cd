"""What a stream keeps in its log: batches of events, each in an envelope."""

import os
from typing import Self

import msgspec
import numpy as np
import zstandard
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
    """The id of the load that brought it."""
    arrived_us: int
    """When the first event arrived. Each next one is a microsecond later, to keep the order."""
    count: int
    compressed: bool
    body: bytes

    @classmethod
    def pack(
        cls, lines: bytes, count: int, arrived_us: int, key: bytes | None, load: str | None
    ) -> Self:
        compressed = len(lines) >= COMPRESS_FROM_BYTES
        body = zstandard.compress(lines, 1) if compressed else lines
        return cls(FORMAT_VERSION, os.urandom(8), key, load, arrived_us, count, compressed, body)

    @classmethod
    def decode(cls, payload: bytes) -> "Batch":
        try:
            batch = _decode(payload)
        except msgspec.DecodeError as error:
            raise Unreadable(f"A record in the log is damaged: {error}.") from error
        if batch.version > FORMAT_VERSION:
            raise Unreadable("The log has records from a newer release. Upgrade Rillfold.")
        return batch

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def lines(self) -> bytes:
        try:
            return zstandard.decompress(self.body) if self.compressed else self.body
        except zstandard.ZstdError as error:
            raise Unreadable(f"A record in the log is damaged: {error}.") from error


_decode = msgspec.msgpack.Decoder(Batch).decode


def arrivals(firsts_us: list[int], counts: list[int]) -> NDArray[np.int64]:
    """The arrival time of each event of some batches."""
    before = np.cumsum(counts) - counts
    starts_us: NDArray[np.int64] = np.repeat(firsts_us - before, counts)
    return starts_us + np.arange(len(starts_us))
