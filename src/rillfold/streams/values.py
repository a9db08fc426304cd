"""Reading a column of JSON values as text or as numbers.

Each value means the same whatever stands beside it. None and "" are missing. A value that cannot
be read is missing too, and has its reason in the problems.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rillfold import limits
from rillfold.streams.scalars import Number, as_number, as_text

type Problems = dict[int, str]
"""For the index of each bad event, why it is bad."""

_EXACT_FLOATS = 2**53


def texts(column: list[Any]) -> tuple[list[str | None], Problems]:
    with suppress(TypeError):
        "".join(column)  # The quickest check that all of them are strings.
        if all(column):
            return column, {}
    kinds = set(map(type, column))
    if kinds == {int}:
        return list(map(str, column)), {}
    if kinds <= {str, type(None)}:
        return [value or None for value in column], {}
    return each(as_text, column)


def numbers(column: list[Any]) -> tuple[list[Number | None], Problems]:
    plain, kinds = column, set(map(type, column))
    if kinds == {str}:
        with suppress(msgspec.DecodeError, RecursionError):
            plain = msgspec.json.decode(f"[{','.join(column)}]")
            kinds = set(map(type, plain))
    usable = plain and kinds <= {int, float} and len(plain) == len(column)
    if usable and min(plain) >= -limits.NUMBER_MAGNITUDE and max(plain) <= limits.NUMBER_MAGNITUDE:
        return plain, {}
    return each(as_number, column)


def each[Value](
    read: Callable[[Any], Value], column: list[Any]
) -> tuple[list[Value | None], Problems]:
    """Reads value by value. `read` raises ValueError, with the reason, for a bad one."""
    values: list[Value | None] = []
    problems: Problems = {}
    for value in column:
        try:
            values.append(read(value))
        except ValueError as error:
            problems[len(values)] = str(error)
            values.append(None)
    return values, problems


def number_array(column: list[Any]) -> NDArray[Any]:
    """Numbers in the quickest kind of array that holds each of them exactly."""
    array = np.array(column)
    if array.dtype == np.int64:
        return array
    exact = array.dtype == np.float64 and not (np.abs(array) >= _EXACT_FLOATS).any()
    return array if exact else np.array(column, dtype=object)
