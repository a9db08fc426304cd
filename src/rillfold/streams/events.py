"""A run of events as columns. Only the fields that a definition names are ever built."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from typing import Any
lazy import json

import msgspec

from rillfold.errors import Invalid
from rillfold.streams.values import Problems

_SURROGATE = re.compile("[\ud800-\udfff]")


def check_field(name: str) -> str:
    if not name or any(character in '"\\' or character < " " for character in name):
        raise Invalid(
            f"{name!r} cannot be a field's name: it is empty,"
            " or has a double quote, a backslash or a control character."
        )
    return name


class Events:
    """Events from JSON Lines. One that is not a JSON object has no fields, and is in `problems`."""

    def __init__(self, lines: bytes, count: int, fields: frozenset[str]) -> None:
        self._source = lines
        self._shape = _shape(fields)
        self._columns: dict[Any, Any] = {}
        self.count = count
        self.problems: Problems = {}
        try:
            self._rows = self._shape.decoder.decode_lines(lines)
        except ValueError, RecursionError:
            self._rows = []
        if len(self._rows) != count:
            self._rows = [self._decode(index, line) for index, line in enumerate(self.lines)]

    @cached_property
    def lines(self) -> list[bytes]:
        return self._source.split(b"\n")[:-1]

    def column(self, field: str) -> list[Any]:
        """A field's value in each event, or None. An exact name wins over a path."""
        return self.cached(field, lambda: self._column(field))

    def cached[Result](self, key: Any, work: Callable[[], Result]) -> Result:
        """Lets the views of a stream share what they work out from these events."""
        if key not in self._columns:
            self._columns[key] = work()
        result: Result = self._columns[key]
        return result

    def _column(self, field: str) -> list[Any]:
        exact = self._shape.getters[field](self._rows)
        head, *steps = field.split(".")
        if not (head and steps) or None not in exact:
            return exact
        found = self._shape.getters[head](self._rows)
        for step in steps:
            found = [value.get(step) if type(value) is dict else None for value in found]
        return [path if value is None else value for value, path in zip(exact, found, strict=True)]

    def _decode(self, index: int, line: bytes) -> Any:
        try:
            return self._shape.careful_decoder.decode(line)
        except RecursionError:
            self.problems[index] = " is nested too deep"
        except ValueError as error:
            self.problems[index] = _why_not_an_event(line, error)
        return self._shape.decoder.decode(b"{}")


class _Shape:
    def __init__(self, fields: Collection[str]) -> None:
        heads = {field.partition(".")[0] for field in fields} - {""}
        self.fields = {f"f{n}": name for n, name in enumerate(sorted({*fields, *heads}))}
        row = msgspec.defstruct(
            "Event", [(slot, Any, None) for slot in self.fields], rename=self.fields, gc=False
        )
        self.decoder = msgspec.json.Decoder(row)
        self.careful_decoder = msgspec.json.Decoder(row, float_hook=_float_or_text)
        # The interpreter reads a slot that is named in code twice as fast as `attrgetter` does.
        self.getters: dict[str, Callable[[list[Any]], list[Any]]] = {
            name: eval(f"lambda rows: [row.{slot} for row in rows]")
            for slot, name in self.fields.items()
        }


_shape = lru_cache(maxsize=1024)(_Shape)


def _float_or_text(spelling: str) -> float | str:
    """A number too large for a float troubles only the views that read it as one."""
    return number if math.isfinite(number := float(spelling)) else spelling


def _why_not_an_event(line: bytes, error: ValueError) -> str:
    """What follows "line 7". Python's own writer spells NaN, so that gets its field named."""
    if not line.lstrip().startswith(b"{"):
        return " is not a JSON object"
    try:
        marker = object()
        for path, value in field_paths(json.loads(line, parse_constant=lambda _: marker)):
            if value is marker:
                return f", field {path!r}: JSON has no NaN or infinity"
            if isinstance(value, str) and _SURROGATE.search(value):
                return f", field {path!r}: its text has half of a character, such as a cut emoji"
    except ValueError, RecursionError:
        pass
    return f" is not valid JSON ({str(error).removeprefix('JSON is malformed: ')})"


def field_paths(event: dict[str, Any], prefix: str = "") -> Sequence[tuple[str, Any]]:
    """Every (path, value) in an event."""
    paths = []
    for name, value in event.items():
        paths.append((prefix + name, value))
        if isinstance(value, dict):
            paths += field_paths(value, f"{prefix}{name}.")
    return paths
