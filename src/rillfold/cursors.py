"""Cursors: a place in a list, as text that is safe in a URL."""

import base64
from typing import Any

import msgspec

from rillfold.errors import Invalid


def encode(place: Any) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(place)).rstrip(b"=").decode()


def decode[Place](cursor: str, shape: type[Place]) -> Place:
    try:
        packed = base64.b64decode(str.rstrip(cursor, "="), b"-_", padded=False, ignorechars=b"")
        return msgspec.msgpack.decode(packed, type=shape)
    except ValueError, TypeError, RecursionError:
        raise Invalid(f"{cursor!r:.60} is not a cursor that this kind of page gave out.") from None
