"""Where a farm's instances are, and how it is read, written and repaired."""

import math
import re
import ssl
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import mmh3

from rillfold.errors import Invalid, suggestion

DEFAULT_PORT = 6379
FNV_OFFSET = 0x811C9DC5
FNV_PRIME = 0x01000193
FNV_CACHED_KEYS = 2**16


@lru_cache(FNV_CACHED_KEYS)
def _fnv(key: bytes) -> int:
    state = FNV_OFFSET
    for byte in key:
        state = (state * FNV_PRIME & 0xFFFFFFFF) ^ byte
    return state


@lru_cache(FNV_CACHED_KEYS)
def _fnva(key: bytes) -> int:
    state = FNV_OFFSET
    for byte in key:
        state = (state ^ byte) * FNV_PRIME & 0xFFFFFFFF
    return state


HASHES: dict[str, Callable[[bytes], int]] = {
    "murmur3": mmh3.mmh3_32_uintdigest,
    "fnv": _fnv,
    "fnva": _fnva,
}
READ_STRATEGIES = (
    "Quorum",
    "SendAllReadAll",
    "SendOneReadOne",
    "SendAllReadFirstLinger",
    "SendVarReadFirstLinger",
)
REPAIR_STRATEGIES = ("RateLimitedRepairs", "AllRepairs", "NoRepairs")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Options:
    """What a farm's URL can set after its `?`. docs/farm.md explains each."""

    hash: str = "murmur3"
    max_size: int = 10_000
    write_quorum: str = "51%"
    read_strategy: str = "Quorum"
    hedge_s: float = 0.05
    threshold_keys_per_s: int = 2000
    threshold_s: float = 0.05
    select_gap_s: float = 0.0
    repair_strategy: str = "RateLimitedRepairs"
    repairs_per_s: int = 1000
    walk_keys_per_s: int = 10_000
    walk_batch: int = 100
    connect_timeout_s: float = 3.0
    read_timeout_s: float = 3.0
    write_timeout_s: float = 3.0
    ca: str = ""
    cert: str = ""
    key: str = ""


@dataclass(frozen=True)
class Settings:
    replicas: tuple[tuple[Address, ...], ...]
    options: Options
    write_quorum: int
    database: int
    tls: ssl.SSLContext | None
    credentials: tuple[str, ...] = field(repr=False)
    """The arguments of AUTH, if any."""

    @property
    def read_quorum(self) -> int:
        """The fewest replicas that overlap every write quorum."""
        return len(self.replicas) - self.write_quorum + 1


def parse_settings(url: str, **overrides: Any) -> Settings:
    """Reads `redis[s]://[[USER]:PASSWORD@]INSTANCES[/DATABASE][?OPTION=VALUE&...]`.

    The URL's own options beat `overrides`. No message quotes a part that could be a password.
    """
    scheme, _, rest = url.partition("://")
    if scheme not in ("redis", "rediss"):
        raise Invalid("A farm's URL starts with redis:// or rediss://.")
    login, _, rest = rest.rpartition("@")
    if "@" in login:
        raise Invalid(
            "A farm's URL takes one password, before its first instance. Write an @ in it as %40."
        )
    rest, _, query = rest.partition("?")
    instances, _, database = rest.partition("/")
    if not re.fullmatch("[0-9]{0,9}", database):
        raise Invalid("What follows the / in a farm's URL must be a database number.")
    replicas = _parse_instances(instances)
    options = _checked(Options(**{**overrides, **_parse_options(query)}))
    user, colon, password = login.partition(":")
    credentials = (user, password) if user and colon else (password or user,) if login else ()
    return Settings(
        replicas,
        options,
        _parse_quorum(options.write_quorum, len(replicas)),
        int(database or 0),
        _tls_context(options, scheme == "rediss"),
        tuple(map(unquote, credentials)),
    )


def _parse_instances(text: str) -> tuple[tuple[Address, ...], ...]:
    replicas: list[tuple[Address, ...]] = []
    seen: set[Address] = set()
    for number, replica in enumerate("".join(text.split()).split(";"), 1):
        shards = []
        for place, item in enumerate(filter(None, replica.split(",")), 1):
            match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*))(?::([0-9]{1,5}))?", item)
            if not match or not 0 < int(match[3] or DEFAULT_PORT) < 2**16:
                raise Invalid(f"Instance {place} of replica {number} is not HOST:PORT.")
            address = Address(match[1] or match[2] or "127.0.0.1", int(match[3] or DEFAULT_PORT))
            if address in seen:
                raise Invalid(f"The farm lists {address} twice.")
            seen.add(address)
            shards.append(address)
        if not shards:
            raise Invalid(f"Replica {number} of the farm has no instances.")
        replicas.append(tuple(shards))
    return tuple(replicas)


def _parse_options(query: str) -> dict[str, Any]:
    kinds: dict[str, Any] = {option.name: type(option.default) for option in fields(Options)}
    options = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name not in kinds:
            raise Invalid(f"A farm has no option {name!r}.{suggestion(name, kinds)}")
        try:
            options[name] = kinds[name](value)
        except ValueError:
            kind = "whole number" if kinds[name] is int else "number"
            raise Invalid(f"The farm's {name} must be a {kind}, not {value!r}.") from None
    return options


def _checked(options: Options) -> Options:
    timeouts = ("connect_timeout_s", "read_timeout_s", "write_timeout_s")
    for name in ("max_size", "walk_batch", "walk_keys_per_s", *timeouts):
        if not 0 < getattr(options, name) < math.inf:
            raise Invalid(f"The farm's {name} must be above 0, not {getattr(options, name)}.")
    for name in ("hedge_s", "threshold_s", "select_gap_s"):
        if not 0 <= getattr(options, name) < math.inf:
            raise Invalid(f"The farm's {name} must be 0 or more, not {getattr(options, name)}.")
    return replace(
        options,
        hash=_one_of("hash", options.hash, HASHES),
        read_strategy=_one_of("read strategy", options.read_strategy, READ_STRATEGIES),
        repair_strategy=_one_of("repair strategy", options.repair_strategy, REPAIR_STRATEGIES),
    )


def _one_of(what: str, name: str, known: Iterable[str]) -> str:
    for candidate in known:
        if candidate.lower() == name.lower():
            return candidate
    raise Invalid(f"There is no {what} {name!r}. Choose from {', '.join(known)}.")


def _parse_quorum(text: str, replicas: int) -> int:
    match = re.fullmatch(r"\s*\+?([0-9]{1,9})(%?)\s*", text)
    quorum = 0 if not match else -(-int(match[1]) * replicas // 100) if match[2] else int(match[1])
    if not 1 <= quorum <= replicas:
        raise Invalid(
            f"The write quorum must be a count from 1 to {replicas} or a whole percentage "
            f"from 1% to 100%, not {text!r}."
        )
    return quorum


def _tls_context(options: Options, secure: bool) -> ssl.SSLContext | None:
    files = [name for name in (options.ca, options.cert, options.key) if name]
    if not secure:
        if files:
            raise Invalid("Certificates need a URL that starts with rediss://.")
        return None
    try:
        context = ssl.create_default_context(cafile=options.ca or None)
        if options.cert or options.key:
            context.load_cert_chain(options.cert, options.key or None)
    except OSError as error:
        raise Invalid(
            f"Cannot load the farm's certificates ({', '.join(files)}): {error}"
        ) from None
    return context
