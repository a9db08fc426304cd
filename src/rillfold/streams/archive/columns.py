"""Giving events of any shape typed columns.

Every kind of value that a field has had is remembered, and its column's type is the narrowest that
holds them all. So a type only ever widens: from integer to float, and from any to text.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rillfold import limits
from rillfold.streams import scalars, values
from rillfold.streams.definition import ColumnType

DAY, TIME, LOAD, REST = "day", "_time", "_load", "_rest"
FORMAT_VERSION = 1

_TYPES = {"boolean": pa.bool_(), "integer": pa.int64(), "float": pa.float64(), "text": pa.string()}
_INT64 = range(-(2**63), 2**63)
_EXACT = range(-(2**53), 2**53 + 1)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,17})?")
_BOOLEANS = {"true": True, "false": False}
_decode = msgspec.json.Decoder(
    dict, float_hook=lambda text: number if math.isfinite(number := float(text)) else text
).decode
_encode = msgspec.json.encode


class Field(NamedTuple):
    """A field's values, with the index of the event that has each."""

    indexes: NDArray[np.int64]
    values: list[Any]


class Fields:
    """Events, by top-level field."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self.count = len(lines)
        self.opaque: dict[int, str] = {}
        """Events that cannot be taken apart, such as one with half of a character."""
        shapes: dict[tuple[str, ...], tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        for index, line in enumerate(lines):
            try:
                event = _decode(line)
            except ValueError, RecursionError:
                self.opaque[index] = line.decode(errors="replace")
                continue
            indexes, rows = shapes[tuple(event)]
            indexes.append(index)
            rows.append(tuple(event.values()))
        parts = defaultdict(list)
        for names, (indexes, rows) in shapes.items():
            for name, column in zip(names, zip(*rows, strict=True), strict=True):
                parts[name].append((indexes, column))
        self.by_name = {
            name: Field(
                np.fromiter(chain.from_iterable(indexes for indexes, _ in found), np.int64),
                list(chain.from_iterable(column for _, column in found)),
            )
            for name, found in parts.items()
        }

    def kinds(self, numbers: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each (field, kind of value). `numbers` are the fields that a view reads as such."""
        for name, field in self.by_name.items():
            if 0 < len(name.encode()) <= limits.NAME_BYTES:
                kinds = _kinds(field.values, numeric=name in numbers)
                yield from ((name, kind) for kind in sorted(kinds))

    def table(
        self, types: Mapping[str, ColumnType], times_us: Any, loads: Sequence[str | None]
    ) -> pa.Table:
        """Whatever has no column, or does not fit it, goes into `_rest`, as JSON."""
        rest: dict[int, dict[str, Any]] = defaultdict(dict)
        columns = {TIME: pa.array(times_us, pa.timestamp("us", "UTC"))}
        for name, kind in types.items():
            indexes, found = self.by_name.get(name) or Field(np.zeros(0, np.int64), [])
            converted, misfits = _convert(found, kind)
            for at in misfits:
                rest[int(indexes[at])][name] = found[at]
            places = np.full(self.count, len(found))
            places[indexes] = np.arange(len(found))
            columns[column_name(name)] = pa.array([*converted, None], _TYPES[kind]).take(places)
        for name, (indexes, found) in self.by_name.items():
            if name not in types:
                for index, value in zip(indexes.tolist(), found, strict=True):
                    if value not in (None, ""):
                        rest[index][name] = value
        texts = self.opaque | {index: _encode(fields).decode() for index, fields in rest.items()}
        columns[LOAD] = pa.array(loads, pa.string())
        columns[REST] = pa.array(map(texts.get, range(self.count)), pa.string())
        return pa.table(columns, metadata={"rillfold.format": str(FORMAT_VERSION)})


def choose(
    seen: Mapping[str, Collection[str]], declared: Mapping[str, ColumnType]
) -> dict[str, ColumnType]:
    """The fields that get columns, first come first served. Warehouses ignore a name's case."""
    types: dict[str, ColumnType] = {}
    taken = set()
    for name in dict.fromkeys([*declared, *seen]):
        if (folded := column_name(name).casefold()) not in taken:
            taken.add(folded)
            types[name] = declared.get(name) or _narrowest(set(seen[name]))
        if len(types) == limits.ARCHIVE_COLUMNS:
            break
    return types


def column_name(field: str) -> str:
    return f"{field}_" if field.casefold() in (DAY, TIME, LOAD, REST) else field


def as_parquet(table: pa.Table, rows: NDArray[np.int64]) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table.take(rows), sink, compression="zstd", write_page_checksum=True)
    content: bytes = sink.getvalue().to_pybytes()
    return content


def _narrowest(kinds: set[str]) -> ColumnType:
    if kinds == {"boolean"}:
        return "boolean"
    if kinds <= {"integer", "long"}:
        return "integer"
    return "float" if kinds <= {"integer", "float"} else "text"


def _kinds(found: list[Any], *, numeric: bool) -> set[str]:
    """A "long" is an integer that no float holds."""
    present = set(map(type, found))
    if present & {list, dict}:
        return {"text"}
    kinds = {"boolean"} if bool in present else set()
    for value in {value for value in found if type(value) is str} if str in present else ():
        kinds.add(kind := _kind(_spelt(value, numeric)))
        if kind == "text":
            return {kind}
    if int in present:
        integers = [value for value in found if type(value) is int]
        kinds |= {_kind(min(integers)), _kind(max(integers))}
    return (kinds | ({"float"} if float in present else set())) - {""}


def _kind(value: Any) -> str:
    if type(value) is int:
        return "integer" if value in _EXACT else "long" if value in _INT64 else "text"
    return {bool: "boolean", float: "float", type(None): ""}.get(type(value), "text")


def _spelt(text: str, numeric: bool) -> Any:
    """A CSV file has only text. That stands for another value if it is just how that is spelt."""
    if numeric or _NUMBER.fullmatch(text):
        with suppress(ValueError):
            if str(number := scalars.as_number(text)) == text or numeric:
                return number
    return _BOOLEANS.get(text, text or None)


def _convert(found: list[Any], kind: ColumnType) -> tuple[list[Any], Collection[int]]:
    """The values as that type, and the indexes of those that are not."""
    present = set(map(type, found)) - {type(None)}
    if present <= {{"boolean": bool, "float": float, "text": str}.get(kind)}:
        return found, ()
    if kind == "integer" and present == {int} and "text" not in _kinds(found, numeric=False):
        return found, ()
    return values.each(_READERS[kind], found)


def _boolean(value: Any) -> bool | None:
    text = scalars.as_text(value)
    if text is not None and text.lower() not in _BOOLEANS:
        raise ValueError
    return None if text is None else _BOOLEANS[text.lower()]


def _integer(value: Any) -> int | None:
    number = scalars.as_number(value)
    if number is not None and (number % 1 or int(number) not in _INT64):
        raise ValueError
    return None if number is None else int(number)


def _float(value: Any) -> float | None:
    number = value if type(value) is float else scalars.as_number(value)
    return None if number is None else float(number)


def _text(value: Any) -> str | None:
    return value if value is None or type(value) is str else _encode(value).decode()


_READERS = {"boolean": _boolean, "integer": _integer, "float": _float, "text": _text}
