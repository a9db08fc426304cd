"""Reading `cassandra://user:password@a,b:9042/keyspace?options`. No error repeats the password."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from rillfold import urls
from rillfold.errors import Invalid

DEFAULT_PORT = 9042
DEFAULT_KEYSPACE = "rillfold"
DEFAULT_TIMEOUT_S = 5.0
OPTIONS = ("dc", "timeout", "tls", "ca", "cert", "key", "verify")

_URL = re.compile(r"cassandra://(?:([^@/?]*)@)?([^@/?]+)(?:/([^@?]*))?(?:\?([^@]*))?")
_KEYSPACE = re.compile(r"[a-z][a-z0-9_]{0,47}")


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, the system's authorities are trusted."""

    ca: Path | None
    cert: Path | None
    key: Path | None
    verify: str
    """What a node's certificate must name: its `ip`, its `dns` name, or, for `ca`, nothing."""


@dataclass(frozen=True)
class Address:
    hosts: tuple[str, ...]
    port: int
    keyspace: str
    dc: str | None
    timeout_s: float
    tls: Tls | None
    user: str | None
    password: str = field(repr=False)

    def __str__(self) -> str:
        return f"Cassandra at {','.join(self.hosts)}:{self.port}"


def parse(url: str) -> Address:
    if not (match := _URL.fullmatch(url)):
        raise Invalid(
            "A Cassandra store is written cassandra://[user:password@]host[,host...][:port]"
            "/keyspace[?options]. Percent-encode any @, / or ? in a password."
        )
    login, places, keyspace, query = match.groups("")
    hosts, port = _hosts(places)
    keyspace = keyspace or DEFAULT_KEYSPACE
    if not _KEYSPACE.fullmatch(keyspace):
        raise Invalid(
            f"{keyspace!r} cannot name a keyspace. Use up to 48 lower-case letters, digits and"
            " underscores, starting with a letter."
        )
    options = urls.options(query, OPTIONS, "Cassandra store")
    user, _, password = login.partition(":")
    return Address(
        hosts,
        port,
        keyspace,
        options.get("dc"),
        _timeout(options.get("timeout", str(DEFAULT_TIMEOUT_S))),
        _tls(options, hosts),
        unquote(user) or None,
        unquote(password),
    )


def _hosts(places: str) -> tuple[tuple[str, ...], int]:
    nodes = urls.hosts(places, "Cassandra node")
    hosts = [host.strip("[]") for host, _ in nodes]
    ports = {port for _, port in nodes if port}
    if len(ports) > 1:
        raise Invalid("All the nodes of a Cassandra cluster must listen on one port.")
    return tuple(dict.fromkeys(hosts)), ports.pop() if ports else DEFAULT_PORT


def _timeout(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", text) or float(text) < 0.1:
        raise Invalid(f"The Cassandra option timeout is seconds, from 0.1 to 999, not {text!r}.")
    return float(text)


def _tls(options: dict[str, str], hosts: tuple[str, ...]) -> Tls | None:
    if not urls.wants_tls(options, ("ca", "cert", "key", "verify")):
        return None
    verify = options.get("verify", "ip" if all(map(_is_ip, hosts)) else "dns")
    if verify not in ("ip", "dns", "ca"):
        raise Invalid(f"The Cassandra option verify is ip, dns or ca, not {verify!r}.")
    ca, cert, key = (Path(options[n]) if n in options else None for n in ("ca", "cert", "key"))
    return Tls(ca, cert, key, verify)


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
