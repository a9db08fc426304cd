"""The ways in which a definition reads events: text, numbers, templates and conditions."""

import operator
import string
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rillfold import checks, limits
from rillfold.errors import Invalid, suggestion
from rillfold.streams import arithmetic, scalars, values
from rillfold.streams.events import Events, check_field
from rillfold.streams.values import Problems

type Mask = NDArray[np.bool_]
type Test = Callable[[Events], Mask]


class Column(NamedTuple):
    """A value for each event. None is missing, or bad."""

    values: list[Any]
    problems: Problems
    """Each is what follows "line 7"."""

    def present(self) -> Mask:
        if all(self.values):
            return np.ones(len(self.values), bool)
        return np.array([value is not None for value in self.values], bool)


class Field:
    """A field read as `kind`: "text", "number" or "value" (any JSON)."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.kind = check_field(name), kind
        self._steps = arithmetic.parse(name) if kind == "number" else None
        self.operands = arithmetic.operands(self._steps or [])

    def read(self, events: Events) -> Column:
        return events.cached((self.name, self.kind), lambda: self._read(events))

    def _read(self, events: Events) -> Column:
        column = _convert(events, self.name, self.kind)
        if self._steps is None or None not in column.values:
            return column
        operands = {name: _convert(events, name, "number") for name in self.operands}
        results = arithmetic.evaluate(self._steps, lambda name: operands[name].values)
        computed = _named(self.name, *values.each(_finite, results))
        for operand in operands.values():
            computed.problems.update(operand.problems)
        exact = column.values
        return Column(
            [new if old is None else old for old, new in zip(exact, computed.values, strict=True)],
            {i: why for i, why in computed.problems.items() if exact[i] is None} | column.problems,
        )


class Template:
    """Text with `{field}` in it. An event that lacks one of the fields gives None."""

    def __init__(self, text: str) -> None:
        try:
            parts = list(string.Formatter().parse(text))
        except ValueError as error:
            raise Invalid(f"The template {text!r} is not valid: {error}.") from None
        if not text or any(spec or conversion for _, _, spec, conversion in parts):
            raise Invalid(f"A template is text with {{field}} in it, unlike {text!r}.")
        self.text = text
        self.fields = [Field(name, "text") for _, name, _, _ in parts if name is not None]
        literals = [""]
        for literal, name, _, _ in parts:
            literals[-1] += literal
            literals += [] if name is None else [""]
        self.starts, self.ends = literals[0], literals[-1]
        self._format = "%s".join(literal.replace("%", "%%") for literal in literals)

    def read(self, events: Events, *, required: bool) -> Column:
        columns = [field.read(events) for field in self.fields]
        rows = zip(*[c.values for c in columns], strict=True) if columns else [()] * events.count
        problems: Problems = {}
        for field, column in zip(self.fields, columns, strict=True):
            if required:
                absent = np.flatnonzero(~column.present()).tolist()
                problems.update(dict.fromkeys(absent, f", field {field.name!r} is missing"))
            problems.update(column.problems)
        filled = [None if None in row else self._format % row for row in rows]
        return short(Column(filled, problems), repr(self.text))


class Where:
    """Conditions on fields, all of which an event must meet."""

    def __init__(self, conditions: Mapping[str, Any]) -> None:
        self.fields: list[Field] = []
        self._tests = [self._test(name, wanted) for name, wanted in conditions.items()]

    def select(self, events: Events) -> Mask:
        return _all(self._tests, events)

    def _test(self, name: str, wanted: Any) -> Test:
        if not isinstance(wanted, dict):
            return self._operator(name, "in", wanted if isinstance(wanted, list) else [wanted])
        if not wanted:
            raise Invalid(f"The condition on {name!r} is empty.")
        tests = [self._operator(name, word, operand) for word, operand in wanted.items()]
        return lambda events: _all(tests, events)

    def _operator(self, name: str, word: str, operand: Any) -> Test:
        if word == "not":
            inner = self._test(name, operand)
            return lambda events: ~inner(events)
        if word == "exists" and isinstance(operand, bool):
            return self._each(name, "value", lambda value: (value is not None) == operand)
        if word == "prefix" and isinstance(operand, str):
            return self._each(name, "text", lambda text: (text or "").startswith(operand))
        if word in _COMPARISONS and type(operand) in (int, float, str):
            compare, kind = _COMPARISONS[word], "text" if isinstance(operand, str) else "number"
            return self._each(name, kind, lambda v: v is not None and compare(v, operand))
        if word == "in" and isinstance(operand, list):
            return self._one_of(name, operand)
        if word in _OPERATORS:
            raise Invalid(f"`{word}` on {name!r} cannot take {operand!r:.60}.")
        hint = suggestion(word, _OPERATORS) or f" For a nested field, write '{name}.{word}'."
        raise Invalid(f"{word!r} on {name!r} is not one of: {', '.join(_OPERATORS)}.{hint}")

    def _one_of(self, name: str, choices: list[Any]) -> Test:
        try:
            as_text = self._each(name, "text", set(map(scalars.as_text, choices)).__contains__)
        except ValueError as error:
            raise Invalid(f"In the condition on {name!r}, {error}.") from None
        # 7.5 has many spellings in a CSV file, and none of them is a code like 007.
        if not (fractions := {c for c in choices if type(c) is float and c % 1}):
            return as_text
        as_number = self._each(name, "number", fractions.__contains__)
        return lambda events: as_text(events) | as_number(events)

    def _each(self, name: str, kind: str, holds: Callable[[Any], bool]) -> Test:
        self.fields.append(field := Field(name, kind))
        return lambda events: np.fromiter(map(holds, field.read(events).values), bool, events.count)


_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_OPERATORS = ["in", "not", "prefix", "exists", *_COMPARISONS]


def short(column: Column, what: str) -> Column:
    """Marks text that is too long to be a tag or a name."""
    texts, problems = column
    if max(map(len, filter(None, texts)), default=0) * 4 <= limits.NAME_BYTES:
        return column
    long = [i for i, text in enumerate(texts) if text and len(text.encode()) > limits.NAME_BYTES]
    why = f", {what} is longer than {limits.NAME_BYTES} bytes"
    return Column(texts, problems | dict.fromkeys(long, why))


def _all(tests: list[Test], events: Events) -> Mask:
    mask = np.ones(events.count, bool)
    for test in tests:
        mask &= test(events)
    return mask


def _convert(events: Events, name: str, kind: str) -> Column:
    column = events.column(name)
    if kind == "value":
        return _named(name, *values.each(_whole, column))
    return _named(name, *(values.numbers if kind == "number" else values.texts)(column))


def _named(name: str, column: list[Any], problems: Problems) -> Column:
    return Column(column, {index: f", field {name!r}: {why}" for index, why in problems.items()})


def _whole(value: Any) -> Any:
    if isinstance(value, list | dict):
        checks.as_json(value, "its value", limits.ITEM_DATA_BYTES)
    return None if value == "" else value


def _finite(result: Any) -> Any:
    if isinstance(result, ArithmeticError):
        raise ValueError(
            "division by zero" if isinstance(result, ZeroDivisionError) else "overflow"
        )
    return scalars.as_number(result)
