"""Flags as Go's `flag` package reads them, for the commands that stand in for Roshi's."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click

from rillfold.errors import suggestion

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(_UNITS_S)})"


def duration(text: str) -> float:
    """Seconds in a text such as `50ms` or `1m30s`."""
    if not re.fullmatch(rf"[-+]?(0|({_TERM})+)", text):
        raise ValueError(text)
    seconds = sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(_TERM, text))
    if seconds >= 2**63 / 1e9:  # Go's durations are nanoseconds in an int64.
        raise ValueError(text)
    return -seconds if text.startswith("-") else seconds


def integer(text: str) -> int:
    number = int(text, 8 if re.fullmatch("[-+]?0[0-7]+", text) else 0)
    if not -(2**63) <= number < 2**63:
        raise ValueError(text)
    return number


def boolean(text: str) -> bool:
    if not re.fullmatch("[1tT0fF]|[tT]rue|TRUE|[fF]alse|FALSE", text):
        raise ValueError(text)
    return text[0] in "1tT"


class Flag(NamedTuple):
    name: str
    parse: Callable[[str], Any]
    default: str
    help: str


class GoCommand(click.Command):
    """Calls `run` with the value of every flag, by name."""

    def __init__(
        self, name: str, flags: Sequence[Flag], run: Callable[[dict[str, Any]], None]
    ) -> None:
        super().__init__(name, callback=run, help=run.__doc__, add_help_option=False)
        self._flags = {flag.name: flag for flag in flags}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values = {flag.name: flag.parse(flag.default) for flag in self._flags.values()}
        words = iter(args)
        for word in words:
            if word == "--":
                break
            name, equals, text = word.removeprefix("-").removeprefix("-").partition("=")
            if not word.startswith("-"):  # Go would stop here, and drop every later flag unread.
                ctx.fail("Every argument must be a flag or its value. A true-or-false takes an =.")
            if name in ("h", "help"):
                click.echo(self.get_help(ctx))
                ctx.exit()
            if (flag := self._flags.get(name)) is None:
                ctx.fail(f"flag provided but not defined: -{name}.{suggestion(name, self._flags)}")
            value = text if equals else "true" if flag.parse is boolean else next(words, None)
            if value is None:
                ctx.fail(f"flag needs an argument: -{name}")
            try:
                values[name] = flag.parse(value)
            except ValueError:
                ctx.fail(f"invalid value {value!r} for flag -{name}")
        ctx.params = {"flags": values}
        return []

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Flags"):
            formatter.write_dl(
                [
                    (f"-{name}", f"{flag.help} [{flag.default}]" if flag.default else flag.help)
                    for name, flag in sorted(self._flags.items())
                ]
            )
