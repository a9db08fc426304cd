"""Reading one JSON value as text or as a number. None and "" are missing.

A value that cannot be read raises ValueError, with the reason.
"""

import re
from typing import Any

import msgspec

from rillfold import limits

type Number = int | float

_INTEGER = re.compile(r"[+-]?[0-9]{1,101}")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def as_text(value: Any) -> str | None:
    """The JSON numbers 7 and 7.0 are both "7", and true is "true"."""
    if value is None or isinstance(value, str):
        return value or None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(int(value)) if value % 1 == 0 and abs(value) < 1e21 else str(value)
    raise ValueError(f"{_shown(value)} is not text, a number, true or false")


def as_number(value: Any) -> Number | None:
    number = value
    if value is None or (isinstance(value, str) and not (number := value.strip())):
        return None
    if isinstance(number, str) and _INTEGER.fullmatch(number):
        number = int(number)
    elif isinstance(number, str) and _DECIMAL.fullmatch(number):
        number = float(number)
    elif type(number) not in (int, float):
        raise ValueError(f"{_shown(value)} is not a number")
    if not abs(number) <= limits.NUMBER_MAGNITUDE:
        raise ValueError(f"{_shown(value)} is beyond the limit of {limits.NUMBER_MAGNITUDE:g}")
    return number  # type: ignore[no-any-return]


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = repr(value) if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= 60 else text[:59] + "…"
