"""What members say to each other, and its encoding: typed MessagePack, never pickle."""

import zlib

import msgspec

from rillfold.algebra.vector_clock import VectorClock
from rillfold.cluster.state import MemberId, State
from rillfold.errors import Unreadable
from rillfold.limits import MIB

FRAME_BYTES = 4 * MIB
"""One message, packed or unpacked. The state of 2,400 members is a few percent of it."""


class _Sent(msgspec.Struct, frozen=True, array_like=True, gc=False):
    sender: MemberId


class Ping(_Sent, frozen=True, tag=0):
    asker: str | None = None
    """The member that the sender is asking for, if it is a relay."""


class Pong(_Sent, frozen=True, tag=1):
    asker: str | None = None


class Probe(_Sent, frozen=True, tag=2):
    """Please try `subject` for me."""

    subject: str


class Probed(_Sent, frozen=True, tag=3):
    """The subject answered the relay, or else its port refused it. Silence gets no message."""

    subject: str
    answered: bool


class Digest(_Sent, frozen=True, tag=4):
    """The sender's version, and the mask of members that are known to have seen it."""

    clock: VectorClock
    seen: bytes


class Gossip(_Sent, frozen=True, tag=5):
    state: State
    seen: bytes


class Expelled(_Sent, frozen=True, tag=6):
    """The answer to anything from a member that is down or removed."""

    subject: str
    rank: tuple[int, str]
    """Of the sender's side. It settles who yields if two sides have downed each other."""


class Want(_Sent, frozen=True, tag=7):
    """A subscriber's change of topics. An empty one keeps the session alive."""

    session: int
    sequence: int
    revision: int
    add: list[str]
    drop: list[str]


class Carry(_Sent, frozen=True, tag=8):
    """A publisher's messages, and the revision of the subscriber's topics that it goes by."""

    session: int
    sequence: int
    revision: int
    has_published: bool
    messages: list[tuple[str, bytes]]


class Reset(_Sent, frozen=True, tag=9):
    """The publisher has lost track of this session."""

    session: int


class Relayed(_Sent, frozen=True, tag=10):
    """A message of a session that goes through a third member, around a bad link."""

    to: str
    message: Want | Carry | Reset


Control = Ping | Pong | Probe | Probed | Digest | Gossip | Expelled
Data = Want | Carry | Reset | Relayed
type Packet = Control | Data

type Outbox = list[tuple[str, Packet]]
"""(address, message) pairs that a state machine has yet to have sent."""

_PLAIN, _DEFLATED = b"p", b"z"
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Packet] = msgspec.msgpack.Decoder(Packet)


def encode(packet: Packet) -> bytes:
    plain = _encoder.encode(packet)
    return _DEFLATED + zlib.compress(plain, 1) if isinstance(packet, Gossip) else _PLAIN + plain


def decode(frame: bytes) -> Packet:
    try:
        if frame[:1] == _DEFLATED:
            # What is cut off at the limit then fails to parse.
            return _decoder.decode(zlib.decompressobj().decompress(frame[1:], FRAME_BYTES))
        return _decoder.decode(memoryview(frame)[1:])
    except (ValueError, zlib.error) as error:
        raise Unreadable(f"A cluster message is malformed: {error}") from error
