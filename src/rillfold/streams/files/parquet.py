"""Parquet, through pyarrow. Values that JSON lacks become text, never null or another number."""

import gzip
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from rillfold import limits
from rillfold.errors import Invalid
from rillfold.streams.files.layout import column_names, field_names
from rillfold.streams.files.reader import Expected, Rows, is_utf8, screened
from rillfold.streams.files.source import Source, is_gzip, translated

_BATCH_ROWS = 2000
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_NOT_FINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}


def read_parquet(source: Source, path: Path, expected: Expected) -> Iterator[Rows]:
    with translated(source.name), ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if is_gzip(path):
            # Parquet is read from its end, and gzip cannot seek.
            packed, file = (
                gzip.GzipFile(fileobj=file),
                stack.enter_context(tempfile.TemporaryFile()),
            )
            shutil.copyfileobj(packed, file)
        try:
            table = pq.ParquetFile(
                file, buffer_size=limits.MIB, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            yield from _rows(source, table, expected)
        except Invalid:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError, TypeError) as error:
            raise Invalid(f"{source.name} cannot be read as Parquet: {error}") from error
    source.position = source.size


def _rows(source: Source, table: Any, expected: Expected) -> Iterator[Rows]:
    header = table.schema_arrow.names
    as_saved, as_read = column_names(header), field_names(source.name, header, expected.fields)
    # Spark and Hive write instants as INT96, which has no place to say that they are in UTC.
    instants = {column.path for column in table.schema if column.physical_type == "INT96"}
    done = 0
    for batch in table.iter_batches(_batch_rows(table.metadata), use_threads=False):
        columns = [
            _values(column.cast(pa.timestamp("us", "UTC")) if name in instants else column)
            for name, column in zip(header, batch.columns, strict=True)
        ]
        identity = _lines(as_saved, columns)
        events = identity if as_read == as_saved else _lines(as_read, columns)
        places = range(done + 1, done + batch.num_rows + 1)
        done += batch.num_rows
        source.position = source.size * done // max(table.metadata.num_rows, 1)
        yield screened(events, identity, places, {})


def _batch_rows(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max((group.total_byte_size // (group.num_rows or 1) for group in groups), default=0)
    return int(min(_BATCH_ROWS, limits.MIB // (row_bytes + 1) + 1))


def _lines(names: list[str], columns: list[list[Any]]) -> bytes:
    return _ENCODER.encode_lines(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))


def _values(column: Any) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_float32(column.type):
        # By way of its shortest spelling, so that 0.1 does not become 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    kind, convert = _plan(column.type)
    values: list[Any] = (
        column if kind == column.type else column.cast(kind, safe=False)
    ).to_pylist()
    return values if convert is _same else list(map(_or_null(convert), values))


def _plan(kind: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The type to cast to so that Python can hold the values, and what makes each fit for JSON."""
    types = pa.types
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC"), _same
    if types.is_time64(kind):
        return pa.time64("us"), _same
    if types.is_duration(kind):
        return pa.duration("us"), timedelta.total_seconds
    if types.is_floating(kind):
        return pa.float64(), _number
    if types.is_binary(kind) or types.is_large_binary(kind):
        return kind, _text
    if types.is_fixed_size_binary(kind):
        return kind, bytes.hex
    if types.is_map(kind):
        (key_kind, key), (item_kind, item) = _plan(kind.key_type), _plan(kind.item_type)
        item = _or_null(item)
        return pa.map_(key_kind, item_kind), lambda pairs: {key(k): item(v) for k, v in pairs}
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        item_kind, item = _plan(kind.value_type)
        return pa.large_list(item_kind), lambda items: list(map(_or_null(item), items))
    if types.is_struct(kind):
        plans = {field.name: _plan(field.type) for field in kind}
        converters = {name: _or_null(plan[1]) for name, plan in plans.items()}
        return (
            pa.struct([(name, plan[0]) for name, plan in plans.items()]),
            lambda record: {name: converters[name](value) for name, value in record.items()},
        )
    return kind, _same


def _or_null(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else convert(value)


def _same(value: Any) -> Any:
    return value


def _number(value: float) -> float | str:
    """msgspec writes NaN as null, which a metric would skip. As text, a metric refuses it."""
    return value if math.isfinite(value) else _NOT_FINITE.get(value, "NaN")


def _text(value: bytes) -> str:
    """Older writers store text as plain bytes."""
    return value.decode() if is_utf8(value) else value.hex()
