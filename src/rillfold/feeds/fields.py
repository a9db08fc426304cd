"""Reading the fields of items' data, which may be any JSON."""

from collections.abc import Iterable, Set
from typing import Any

import msgspec

from rillfold.feeds.types import Item


def value_of(data: Any, field: str) -> Any:
    """A field may be a path, such as `actor.id`. An exact name wins."""
    if type(data) is dict and field in data:
        return data[field]
    for step in field.split("."):
        data = data.get(step) if type(data) is dict else None
    return data


def text_of(data: Any, field: str) -> str | None:
    """None if it is absent or null."""
    return _text(value_of(data, field))


def has_any(data: Any, field: str, texts: Set[str]) -> bool:
    """Whether the value is one of these, or is a list that holds one."""
    value = value_of(data, field)
    return _text(value) in texts or (
        type(value) is list and not texts.isdisjoint(map(_text, value))
    )


def number_of(data: Any, field: str) -> float:
    """True is 1, and what is not a number is 0. Text may spell one, as all of a CSV file's do."""
    value = value_of(data, field)
    if type(value) is str:
        try:
            value = msgspec.json.decode(value, type=bool | int | float)
        except ValueError:
            return 0
    return value if isinstance(value, int | float) else 0


def _text(value: Any) -> str | None:
    """So that 7, 7.0 and "7" are one."""
    if value is None or type(value) is str:
        return value
    if type(value) is float and value.is_integer():
        value = int(value)
    return msgspec.json.encode(value, order="sorted").decode()


def texts_of(items: Iterable[Item], field: str) -> list[str | None]:
    """`text_of` for each item, with no call in the common case."""
    return [
        value
        if type(data := item.data) is dict and type(value := data.get(field)) is str
        else text_of(data, field)
        for item in items
    ]
