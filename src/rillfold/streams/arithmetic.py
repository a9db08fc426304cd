"""A numeric field's arithmetic: `+ - * /` and parentheses, over fields and numbers."""

import operator
import re
from collections.abc import Callable
from itertools import repeat
from typing import Any

from rillfold.streams.scalars import Number, as_number

type Step = str | Number | Callable[[Any, Any], Any]
"""In postfix order: push a field, push a number, or combine the top two."""

MAX_TOKENS = 200

_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.truediv},
]
_TOKEN = re.compile(r"\s*([0-9.]+[eE][+-][0-9]+|[-+*/()]|[^-+*/()]+)")


def parse(text: str) -> list[Step] | None:
    """The steps of an expression, or None if the text can only be a field's own name."""
    tokens = [token.strip() for token in _TOKEN.findall(text) if token.strip()][::-1]
    if not 1 < len(tokens) <= MAX_TOKENS:
        return None
    try:
        steps = _expression(tokens)
    except ValueError, IndexError:
        return None
    return None if tokens or not operands(steps) else steps


def operands(steps: list[Step]) -> list[str]:
    return [step for step in steps if isinstance(step, str)]


def evaluate(steps: list[Step], column: Callable[[str], list[Number | None]]) -> list[Any]:
    """A result for each event: None if an operand is missing, or an ArithmeticError."""
    stack: list[Any] = []
    for step in steps:
        if isinstance(step, str):
            stack.append(iter(column(step)))
        elif callable(step):
            right, left = stack.pop(), stack.pop()
            stack.append(map(_apply, repeat(step), left, right))
        else:
            stack.append(repeat(step))
    return list(stack.pop())


def _apply(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if left is None or right is None:
        return None
    try:
        return operation(left, right)
    except ArithmeticError as error:
        return error
    except TypeError:
        return left if isinstance(left, ArithmeticError) else right


def _expression(tokens: list[str], level: int = 0) -> list[Step]:
    if level == len(_LEVELS):
        return _factor(tokens)
    steps = _expression(tokens, level + 1)
    while tokens and tokens[-1] in _LEVELS[level]:
        operation = _LEVELS[level][tokens.pop()]
        steps += [*_expression(tokens, level + 1), operation]
    return steps


def _factor(tokens: list[str]) -> list[Step]:
    token = tokens.pop()
    if token == "-":
        return [0, *_factor(tokens), operator.sub]
    if token == "(":
        steps = _expression(tokens)
        if tokens.pop() != ")":
            raise ValueError(token)
        return steps
    if token in "+*/)":
        raise ValueError(token)
    try:
        return [as_number(token) or 0]
    except ValueError:
        return [token]
