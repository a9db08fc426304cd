"""What a cursor has to remember when order alone cannot tell what was on earlier pages."""

from collections.abc import Iterable
from hashlib import blake2b

_BYTES = 5
"""Two of a thousand clash about once in two million lists, and all fit in a URL."""


def digest(identity: bytes) -> bytes:
    return blake2b(identity, digest_size=_BYTES).digest()


def pack(digests: Iterable[bytes]) -> bytes:
    return b"".join(sorted(digests))


def unpack(packed: bytes) -> set[bytes]:
    return {packed[start : start + _BYTES] for start in range(0, len(packed), _BYTES)}
