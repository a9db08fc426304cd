"""What the URLs of clusters have in common. No error repeats a value, which may be a secret."""

import re
from collections.abc import Collection, Mapping, Sequence
from ipaddress import IPv6Address
from urllib.parse import parse_qsl

from rillfold.errors import Invalid, suggestion

_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?")


def hosts(places: str, what: str) -> list[tuple[str, int | None]]:
    """Each host of `a,b:1,[::1]:2` as it is written, and its port if it has one."""
    found = []
    for place in places.split(","):
        match = _HOST.fullmatch(place)
        if not (match and _is_host(match[1]) and 0 < int(match[2] or 1) < 2**16):
            raise Invalid(f"Each {what} is written host, host:port or [IPv6 address]:port.")
        found.append((match[1], int(match[2]) if match[2] else None))
    return found


def _is_host(host: str) -> bool:
    try:
        return not host.startswith("[") or bool(IPv6Address(host[1:-1]))
    except ValueError:
        return False


def options(query: str, known: Sequence[str], owner: str) -> dict[str, str]:
    """The options of a query string, all of them known and none empty."""
    found = dict(parse_qsl(query, keep_blank_values=True))
    for name, value in found.items():
        if name not in known:
            hint = suggestion(name, known) or f" Its options are {', '.join(known)}."
            raise Invalid(f"A {owner} has no option {name!r}.{hint}")
        if not value:
            raise Invalid(f"The option {name!r} of a {owner} needs a value.")
        if "\0" in value:
            raise Invalid(f"The option {name!r} of a {owner} holds a NUL character.")
    return found


def wants_tls(given: Mapping[str, str], implied_by: Collection[str]) -> bool:
    """Whether the options ask for TLS: with `tls=true`, or with one that implies it."""
    if given.get("tls", "true") != "true":
        raise Invalid("Write tls=true, or leave out every TLS option to connect without it.")
    if ("cert" in given) != ("key" in given):
        raise Invalid("A client certificate needs both options, cert and key.")
    return bool(given.keys() & {"tls", *implied_by})
