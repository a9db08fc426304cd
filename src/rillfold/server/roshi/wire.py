"""Roshi's requests and replies, as bytes and back. Pure."""

import base64
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import msgspec

from rillfold import limits
from rillfold.engines.contract import KEY_BYTES, Bound, Entry, Hit, Window
from rillfold.errors import Invalid, TooLarge

DEFAULT_LIMIT = 10
COUNT_MAX = 2**63 - 1
PLAIN_SCORE_MAX = 1e21
"""Below this, Go prints a whole score without an exponent or a point, and so do we."""

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
_URL_BASE64 = r"(?:[\w-]{4})*(?:[\w-]{2}==|[\w-]{3}=)?"
_CURSOR = re.compile(rf"(\d{{1,20}})A({_URL_BASE64})(?:\.({_URL_BASE64}))?", re.ASCII)
_COUNT = re.compile(r"\+?[0-9]{1,19}")
_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_STRAY_BYTES = dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd")


class _Tuple(msgspec.Struct, gc=False):
    key: bytes
    score: float
    member: bytes


_tuples = msgspec.json.Decoder(list[_Tuple])
_keys = msgspec.json.Decoder(list[bytes])
_encode = msgspec.json.Encoder().encode


class Select(NamedTuple):
    """A select's parameters. The window reaches from the top, past the `offset` to be skipped."""

    window: Window
    offset: int
    coalesce: bool


def parse_entries(body: bytes, deleted: bool) -> list[Entry]:
    entries = [(t.key, t.member, t.score or 0.0, deleted) for t in _decode(_tuples, body)]
    if len(body) > KEY_BYTES:
        _check_sizes(len(entries), (text for entry in entries for text in entry[:2]))
    return entries


def parse_keys(body: bytes) -> list[bytes]:
    keys = _decode(_keys, body)
    if len(body) > KEY_BYTES:
        _check_sizes(len(keys), keys)
    return keys


def _decode[Item](decoder: msgspec.json.Decoder[list[Item]], body: bytes) -> list[Item]:
    try:
        try:
            return decoder.decode(body)
        except msgspec.ValidationError:
            return decoder.decode(_encode(_as_go_reads_it(msgspec.json.decode(body))))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Invalid(f"Bad body: {error}") from None


def _as_go_reads_it(batch: Any) -> Any:
    """Go takes null for nothing, field names in any case, and line breaks in base64."""

    def text(value: Any) -> Any:
        if isinstance(value, str):
            return re.sub("[\r\n]", "", value)
        return "" if value is None else value

    def item(value: Any) -> Any:
        if isinstance(value, dict):
            return {name.lower(): text(field) for name, field in value.items()}
        return text(value)

    return list(map(item, batch)) if isinstance(batch, list) else [] if batch is None else batch


def _check_sizes(items: int, texts: Iterable[bytes]) -> None:
    if items > limits.BATCH_ITEMS:
        raise TooLarge(f"A request may hold {limits.BATCH_ITEMS} items, and this one has {items}.")
    if max(map(len, texts), default=0) > KEY_BYTES:
        raise TooLarge(f"A key or member may have {KEY_BYTES} bytes.")


@lru_cache(256)
def parse_select(query: str) -> Select:
    if _BAD_ESCAPE.search(query):
        raise Invalid("The query has a % that two hexadecimal digits do not follow.")
    # The first of a repeated parameter wins, and an empty one counts as absent.
    pairs = [pair.partition("=") for pair in reversed(query.split("&"))]
    first = {unquote_plus(name): value for name, _, value in pairs}
    given = {name: unquote_plus(value) for name, value in first.items() if value}
    if "offset" in given and ("start" in given or "stop" in given):
        raise Invalid("cannot specify both offset and start/stop")
    coalesce = _BOOLEANS.get(given.get("coalesce", "false"))
    if coalesce is None:
        raise Invalid(f"coalesce must be true or false, not {given['coalesce']!r}.")
    limit, offset = _count(given, "limit", DEFAULT_LIMIT), _count(given, "offset", 0)
    reach = min(offset + limit, COUNT_MAX) if limit else 0
    return Select(Window(reach, _cursor(given, "start"), _cursor(given, "stop")), offset, coalesce)


def _count(given: Mapping[str, str], name: str, default: int) -> int:
    if name not in given:
        return default
    if not _COUNT.fullmatch(given[name]) or int(given[name]) > COUNT_MAX:
        raise Invalid(f"{name} must be a whole number from 0 to {COUNT_MAX}, not {given[name]!r}.")
    return int(given[name])


def _cursor(given: Mapping[str, str], name: str) -> Bound | None:
    if name not in given:
        return None
    match = _CURSOR.fullmatch(given[name])
    if not match or int(match[1]) >= 2**64:
        raise Invalid(
            f"{name} is not a cursor: the score's 64 bits in decimal, then A, then the member in "
            "padded URL-safe base64, and optionally a dot and the key likewise."
        )
    (score,) = struct.unpack(">d", int(match[1]).to_bytes(8))
    if score != score:
        raise Invalid(f"The score in {name} is not a number.")
    member = base64.urlsafe_b64decode(match[2])
    if match[3] is None:
        return score or 0.0, member
    return score or 0.0, member, base64.urlsafe_b64decode(match[3])


def records(hits: Iterable[Hit]) -> list[_Tuple]:
    return [
        _Tuple(key, int(at) if at.is_integer() and abs(at) < PLAIN_SCORE_MAX else at, member)
        for at, member, key in hits
    ]


def key_name(key: bytes) -> str:
    """As Go has it, with U+FFFD for each byte that is not UTF-8. So two keys can share a name."""
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key.decode(errors="surrogateescape").translate(_STRAY_BYTES)


def selected(found: object, missing: Sequence[bytes], elapsed_s: float) -> bytes:
    gaps = b'"missing":%b,' % _encode(missing) if missing else b""
    return b'{"duration":"%b",%b"records":%b}\n' % (_duration(elapsed_s), gaps, _encode(found))


def written(deleted: bool, count: int, elapsed_s: float) -> bytes:
    verb = b"deleted" if deleted else b"inserted"
    return b'{"duration":"%b","%b":%d}\n' % (_duration(elapsed_s), verb, count)


def failed(status: int, message: str) -> bytes:
    error = {"code": status, "description": HTTPStatus(status).phrase, "error": message}
    return _encode(error) + b"\n"


def _duration(elapsed_s: float) -> bytes:
    if elapsed_s < 1e-3:
        return b"%d\xc2\xb5s" % (elapsed_s * 1e6)
    return b"%.3fms" % (elapsed_s * 1e3) if elapsed_s < 1 else b"%.6fs" % elapsed_s
