"""Deciding whether a flag is on. Servers and clients run the same code."""

from collections.abc import Iterable, Mapping
from typing import Any
lazy from uuid import UUID

import msgspec
from xxhash import xxh3_64_intdigest

from rillfold.errors import Invalid, NotFound, suggestion
from rillfold.flags.types import Flag, Reason

PARTITIONS = 256

type Scalar = str | bool | int | float
_SEVERAL = (list, tuple, set, frozenset)


def partition(key: str, user: str) -> int:
    """From 0 to 255. The flag's key is hashed too, so that each flag starts with other users."""
    return xxh3_64_intdigest(f"{key}:{user}".encode(errors="surrogatepass")) >> 56


def as_text(value: object) -> str | None:
    """Rules compare text, so 7, 7.0 and "7" are one value. What has no text matches no rule."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int | float):
        return str(value)
    if value is None or isinstance(value, (dict, *_SEVERAL)):
        return None
    try:  # A UUID, an enum or a date has the text that it would have in a rule.
        return as_text(msgspec.to_builtins(value))
    except TypeError:
        return None


def as_user(user: object) -> str | None:
    """Nothing but an id will do: an object's text may differ from one process to the next."""
    if user is None or isinstance(user, str):
        return user or None
    if isinstance(user, int) and not isinstance(user, bool):
        return str(user)
    if isinstance(user, UUID):
        return str(user)
    raise Invalid(f"A user is a string, a whole number or a UUID, not {user!r:.60}.")


def texts(value: Any) -> list[str]:
    """The text of a value, or of each in a list."""
    values = value if isinstance(value, _SEVERAL) else (value,)
    return [text for each in values if (text := as_text(each)) is not None]


class Rule:
    """A flag, in the form that is quickest to evaluate."""

    __slots__ = ("_servers", "_users", "_where", "flag")

    def __init__(self, flag: Flag) -> None:
        self.flag = flag
        self._users, self._servers = frozenset(flag.users), frozenset(flag.servers)
        self._where = [(name, frozenset(values)) for name, values in flag.where.items()]

    def decide(
        self, user: str | None, server: str | None, attributes: Mapping[str, Any] | None
    ) -> tuple[bool, Reason]:
        """Without a user, a flag that is open to some partitions is off."""
        flag = self.flag
        if flag.off:
            return False, "disabled"
        if flag.partitions == PARTITIONS:
            return True, "static"
        if user in self._users:
            return True, "user"
        if server in self._servers:
            return True, "server"
        if attributes and self._where and self._matches(attributes):
            return True, "attributes"
        if not flag.partitions:
            return False, "static"
        return user is not None and partition(flag.key, user) < flag.partitions, "partition"

    def _matches(self, attributes: Mapping[str, Any]) -> bool:
        return not any(
            wanted.isdisjoint(texts(attributes.get(name))) for name, wanted in self._where
        )


def compiled(flags: Iterable[Flag], known: Mapping[str, Rule]) -> dict[str, Rule]:
    return {
        flag.key: rule if (rule := known.get(flag.key)) and rule.flag == flag else Rule(flag)
        for flag in flags
    }


def find(rules: Mapping[str, Rule], key: str) -> Rule:
    if key not in rules:
        raise NotFound(f"There is no flag {key!r:.60}.{suggestion(key[:128], rules)}")
    return rules[key]
