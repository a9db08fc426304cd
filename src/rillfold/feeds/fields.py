"""Reading the fields of items' data, which may be any JSON."""

from collections.abc import Iterable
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
    """The value as text, so that 7, 7.0 and "7" are one. None if it is absent or null."""
    value = value_of(data, field)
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
