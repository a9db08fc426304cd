"""Checks on what callers pass in, shared by every feature."""

import math
import re
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from itertools import accumulate
from typing import Any

import msgspec

from rillfold import limits
from rillfold.errors import Invalid, TooLarge

_LABEL = re.compile(r"\w[\w.:-]{0,127}")
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NOT_A_BRACKET = re.compile(_STRING + rb'|[^\[\]{}"]++')
_UP_TO_A_VALUE = rb'(?:%b|[^",\[{]++)*+[,\[{]' % _STRING


def name(value: object, what: str) -> bytes:
    """A feed's name, an id or the like, as stored. Any text will do."""
    if not isinstance(value, str) or not value:
        raise Invalid(f"{what} must be a string that is not empty, not {value!r:.60}.")
    try:
        encoded = value.encode()
    except UnicodeEncodeError:
        raise Invalid(f"{what} {value!r:.60} is not valid Unicode.") from None
    if len(encoded) > limits.NAME_BYTES:
        raise TooLarge(f"{what} {value!r:.60}… is longer than {limits.NAME_BYTES} bytes.")
    return encoded


def label(value: object, what: str) -> str:
    """The name of a stream, a metric or the like, which must be fit for a URL's path."""
    if not isinstance(value, str) or not _LABEL.fullmatch(value):
        raise Invalid(
            f"A {what}'s name takes up to 128 letters, digits and _ . : - and starts with a letter,"
            f" a digit or _, unlike {value!r:.60}."
        )
    return value


def batch(items: Sized, what: str) -> None:
    if len(items) > limits.BATCH_ITEMS:
        raise TooLarge(f"One call takes up to {limits.BATCH_ITEMS:,} {what}, not {len(items):,}.")


def each[Given, Checked](
    items: Sequence[Given], check: Callable[[Given], Checked]
) -> list[Checked]:
    """Checks a batch. An error says which of its entries is at fault."""
    checked: list[Checked] = []
    try:
        for item in items:
            checked.append(check(item))
    except Invalid as error:
        if len(items) == 1:
            raise
        raise type(error)(f"Nothing was written. In entry {len(checked) + 1}: {error}") from None
    return checked


def page_size(limit: object) -> int:
    if type(limit) is not int or not 1 <= limit <= limits.PAGE_ITEMS:
        raise Invalid(f"limit must be from 1 to {limits.PAGE_ITEMS}, not {limit!r:.60}.")
    return limit


def too_deep(document: bytes) -> bool:
    """Whether JSON is nested past the limit, so that a later reader might run out of stack."""
    if document.count(b"[") + document.count(b"{") <= limits.NESTING:
        return False
    steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_A_BRACKET.sub(b"", document))
    return max(accumulate(steps), default=0) > limits.NESTING


def body(document: bytes) -> bytes:
    """JSON that is safe to decode. A value of three bytes can take a hundred as an object."""
    most = limits.BODY_VALUES
    if (
        len(document) > most
        and sum(map(document.count, b",[{")) > most
        and re.match(rb"(?:%b){%d}+" % (_UP_TO_A_VALUE, most + 1), document)
    ):
        raise TooLarge(f"A request's body takes up to {most:,} values. Send it in parts.")
    return document


def as_json(value: Any, what: str, max_bytes: int) -> bytes:
    """A user's value as JSON that is sure to read back the same."""
    document = encode(value, what)
    if len(document) > max_bytes:
        raise TooLarge(f"{what} takes {len(document):,} bytes, and the limit is {max_bytes:,}.")
    if too_deep(document):
        raise TooLarge(f"{what} is nested more than {limits.NESTING} deep.")
    return document


def as_json_lines(events: Sequence[Any]) -> bytes:
    with suppress(Exception):
        if b"null" not in (lines := _encoder.encode_lines(events)):
            return lines
    return b"".join([encode(event, f"Event {n}") + b"\n" for n, event in enumerate(events, 1)])


def encode(value: Any, what: str) -> bytes:
    try:
        document = _encoder.encode(value)
        # The encoder writes NaN and the infinities as null, which would lose them silently.
        path = _path_to_non_finite(value) if b"null" in document else None
    except RecursionError:
        raise TooLarge(f"{what} is nested more than {limits.NESTING} deep.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"{what} cannot be written as JSON: {error}.") from None
    if path is not None:
        field = f", field {'.'.join(path)!r}" if path else ""
        raise Invalid(f"{what}{field}: JSON has no NaN or infinity. Use None for a missing value.")
    return document


def _plain(value: Any) -> Any:
    """numpy's arrays and scalars."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


_encoder = msgspec.json.Encoder(enc_hook=_plain)


def _path_to_non_finite(value: Any) -> list[str] | None:
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    elif not isinstance(value, float | dict | list | tuple | msgspec.Raw):
        value = msgspec.to_builtins(value, enc_hook=_plain)
    if isinstance(value, float):
        return None if math.isfinite(value) else []
    if isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            plain = child is None or type(child) in (str, int, bool)
            if not plain and (path := _path_to_non_finite(child)) is not None:
                return [str(key), *path]
    return None
