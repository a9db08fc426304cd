"""A backup file: a magic line, a format version, and frames.

A frame is its length, a checksum, and MessagePack in Zstandard. Each checksum is seeded with the
one before, so a frame that is lost, moved or from another file shows as damage too.
"""

import os
import struct
import tempfile
from collections import Counter
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from rillfold import limits
from rillfold.backup.frames import Data, End, Frame, Head
from rillfold.errors import Conflict, Invalid, NotFound, TooLarge, Unavailable, Unreadable

MAGIC = b"rillfold backup\n"
FORMAT_VERSION = 1
"""Covers the frames, and what features keep inside cells and records."""

FRAME_BYTES = 8 * limits.MIB
"""A larger frame is halved, down to a single item."""
LARGEST_FRAME_BYTES = 512 * limits.MIB

_VERSION = struct.Struct(">I")
_HEADER = struct.Struct(">IQ")
_decode = msgspec.msgpack.Decoder(Frame).decode


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._checksum = file, 0
        self.size_bytes = file.write(MAGIC + _VERSION.pack(FORMAT_VERSION))
        self.counts: Counter[type] = Counter()
        """The items written, by kind of frame."""

    def write(self, frame: Frame) -> None:
        encoded = msgspec.msgpack.encode(frame)
        if isinstance(frame, Data):
            if len(encoded) > FRAME_BYTES and (half := len(frame.items) // 2):
                del encoded
                self.write(replace(frame, items=frame.items[:half]))
                self.write(replace(frame, items=frame.items[half:]))
                return
            self.counts[type(frame)] += len(frame.items)
        packed = zstd.compress(encoded, 1)
        if max(len(encoded), len(packed)) > LARGEST_FRAME_BYTES:
            raise TooLarge(f"A backup takes values of up to {LARGEST_FRAME_BYTES:,} bytes.")
        self._checksum = xxh3_64_intdigest(packed, self._checksum)
        self.size_bytes += self._file.write(_HEADER.pack(len(packed), self._checksum))
        self.size_bytes += self._file.write(packed)


class Reader:
    def __init__(self, file: BinaryIO, path: Path | str) -> None:
        self._file, self.path = file, path
        self.size_bytes = os.fstat(file.fileno()).st_size

    @property
    def share(self) -> float:
        """How much of the file the present pass has read."""
        return self._file.tell() / self.size_bytes

    def frames(self) -> Iterator[Frame]:
        """One pass over the file. It gives only sound frames, and raises unless it is whole."""
        self._file.seek(0)
        if self._file.read(len(MAGIC)) != MAGIC:
            raise Invalid(f"{self.path} is not a Rillfold backup.")
        [version] = _VERSION.unpack(self._take(_VERSION.size))
        if version > FORMAT_VERSION:
            raise Unreadable(
                f"{self.path} has format version {version}, and this release reads up to"
                f" {FORMAT_VERSION}. Upgrade Rillfold."
            )
        if version < 1:
            raise self._damage("it has no format version")
        checksum, frame = 0, None
        while not isinstance(frame, End):
            length, expected = _HEADER.unpack(self._take(_HEADER.size))
            packed = self._take(length)
            if (checksum := xxh3_64_intdigest(packed, checksum)) != expected:
                raise self._damage("a checksum does not match")
            first, frame = frame is None, self._unpack(packed)
            if first != isinstance(frame, Head):
                raise self._damage("its frames are out of order")
            yield frame
        if self._file.read(1):
            raise self._damage("something follows its end")

    def _take(self, length: int) -> bytes:
        if length > LARGEST_FRAME_BYTES:
            raise self._damage("a frame is too long")
        if length > self.size_bytes or len(found := self._file.read(length)) < length:
            raise self._damage("it is cut short")
        return found

    def _unpack(self, packed: bytes) -> Frame:
        try:
            encoded = zstd.ZstdDecompressor().decompress(packed, LARGEST_FRAME_BYTES + 1)
            if len(encoded) > LARGEST_FRAME_BYTES:
                raise self._damage("a frame is too long")
            frame: Frame = _decode(encoded)
        except (zstd.ZstdError, msgspec.DecodeError) as error:
            raise self._damage(str(error)) from error
        return frame

    def _damage(self, why: str) -> Unreadable:
        return Unreadable(f"{self.path} is damaged near byte {self._file.tell():,}: {why}.")


@contextmanager
def writing(path: Path) -> Iterator[Writer]:
    """The file appears, synced, only if the block ends well. It replaces nothing but a backup."""
    target = path.resolve()
    try:
        _check_replaceable(target)
        handle, name = tempfile.mkstemp(".partial", f".{target.name[:50]}.", target.parent)
    except OSError as error:
        raise Invalid(f"{path} cannot be written: {error.strerror}.") from error
    try:
        with open(handle, "wb") as file:  # noqa: PTH123, RUF100
            yield Writer(file)
            file.flush()
            os.fsync(handle)
        Path(name).replace(target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise Unavailable(f"Writing {path} failed: {error.strerror}.") from error
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    try:
        if path.exists() and not path.is_file():
            raise Invalid(f"{path} is not a regular file. A backup is read twice.")
        with path.open("rb") as file:
            yield Reader(file, path)
    except FileNotFoundError as error:
        raise NotFound(f"There is no file {path}.") from error
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror}.") from error


def _check_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(MAGIC)) not in (MAGIC, b""):
                raise Conflict(f"{path} exists and is not a backup, so it was left alone.")
    elif path.exists():
        raise Invalid(f"{path} is not a regular file.")
