"""The code, and what is in a shard's file.

A blob is cut into stripes, and each stripe is coded into 18 fragments, any 9 of which give it back.
A shard has one block for each stripe, and then a label. A block is a checksum and a fragment. The
checksum also covers where the block belongs, so a sound block in the wrong place counts as damage.
"""

import struct
from functools import cache
from typing import Any

import msgspec
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from rillfold import limits
from rillfold.errors import Unreadable, Unsupported

NEEDED = 9
SHARDS = 18
"""Six to a site, so that nine outlast a site and three more."""
STRIPE_BYTES = NEEDED * 128 * limits.KIB
CHECKSUM_BYTES = 8
FRAGMENT_HEADER_BYTES = 80
"""liberasurecode's own."""
LABEL_BYTES = 4 * limits.KIB
"""No label is longer."""
MAGIC = b"rillfold shard\n"
FORMAT_VERSION = 1

_END = struct.Struct(f">HH{CHECKSUM_BYTES}s{len(MAGIC)}s")
"""After a label's JSON: its length, the format version, a checksum and the magic line."""


class Label(msgspec.Struct, frozen=True):
    name: str
    version: str
    size_bytes: int
    checksum: str
    """XXH3-128 of the whole blob."""

    @property
    def stripes(self) -> int:
        return -(-self.size_bytes // STRIPE_BYTES)

    def offset(self, stripe: int) -> int:
        """Where a stripe's block starts in each shard. Past the last stripe, the label does."""
        whole, rest = divmod(min(stripe * STRIPE_BYTES, self.size_bytes), STRIPE_BYTES)
        return whole * _block_bytes(STRIPE_BYTES) + (_block_bytes(rest) if rest else 0)

    def encode(self, shard: int) -> bytes:
        text = msgspec.json.encode(msgspec.structs.asdict(self) | {"shard": shard})
        return text + _END.pack(len(text), FORMAT_VERSION, _sum(text, FORMAT_VERSION), MAGIC)


def read_label(tail: bytes) -> Label | None:
    """From the last bytes of a shard. None if they are damaged."""
    if len(tail) < _END.size:
        return None
    length, version, checksum, _ = _END.unpack(tail[-_END.size :])
    text = tail[-_END.size - length : -_END.size]
    if checksum != _sum(text, version):
        return None
    if version > FORMAT_VERSION:
        raise Unreadable(
            f"A shard has format version {version}, and this release reads up to {FORMAT_VERSION}."
            " Upgrade Rillfold."
        )
    return msgspec.json.decode(text, type=Label)


def checksum(fragment: bytes, version: str, shard: int, stripe: int) -> bytes:
    return _sum(fragment, xxh3_64_intdigest(f"{version} {shard} {stripe}".encode()))


def encode(stripe: bytes) -> list[bytes]:
    fragments: list[bytes] = coder().encode(stripe)
    if CHECKSUM_BYTES + len(fragments[0]) != _block_bytes(len(stripe)):
        raise Unsupported("This release of pyeclib lays out its fragments in an unknown way.")
    return fragments


def decode(fragments: list[bytes]) -> bytes:
    stripe: bytes = coder().decode(fragments)
    return stripe


@cache
def coder() -> Any:
    """Cauchy, since ISA-L's Vandermonde matrix cannot recover from every choice of fragments."""
    try:
        from pyeclib.ec_iface import ECDriver
    except ImportError:
        raise Unsupported("Cold storage needs `pip install 'rillfold[cold]'`.") from None
    return ECDriver(k=NEEDED, m=SHARDS - NEEDED, ec_type="isa_l_rs_cauchy")


def _block_bytes(stripe_bytes: int) -> int:
    return CHECKSUM_BYTES + FRAGMENT_HEADER_BYTES + -(-stripe_bytes // NEEDED)


def _sum(data: bytes, seed: int) -> bytes:
    return xxh3_64_digest(data, seed)
