"""Reading `kafka://user:password@a:9092,b:9092?options`. No error repeats the password."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from rillfold import urls
from rillfold.errors import Invalid

DEFAULT_PORT = 9092
DEFAULT_PREFIX = "rillfold"
DEFAULT_PARTITIONS = 3
"""One for a server in each zone. Each one adds a cell to every total, for folds and queries."""
DEFAULT_TIMEOUT_S = 5
DEFAULT_SESSION_S = 10
MECHANISMS = ("scram-sha-512", "scram-sha-256", "plain")
"""The first is the default."""

_TLS_FILES = {
    "ca": "ssl.ca.location",
    "cert": "ssl.certificate.location",
    "key": "ssl.key.location",
}
OPTIONS = ("partitions", "prefix", "timeout", "session_timeout", "sasl", "tls", *_TLS_FILES)

_URL = re.compile(r"kafka://(?:([^@/?]*)@)?([^@/?]+)/?(?:\?([^@]*))?")
_PREFIX = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class Address:
    brokers: str
    prefix: str
    partitions: int
    timeout_s: float
    session_s: float
    security: dict[str, str] = field(repr=False)
    """In librdkafka's terms."""

    def __str__(self) -> str:
        return f"Kafka at {self.brokers}"


def parse(url: str) -> Address:
    if not (match := _URL.fullmatch(url)):
        raise Invalid(
            "A log is written kafka://[user:password@]host:port[,host:port...][?options]."
            " Percent-encode any @, / or ? in a password."
        )
    login, places, query = match.groups("")
    brokers = urls.hosts(places, "Kafka broker")
    options = urls.options(query, OPTIONS, "Kafka log")
    if not _PREFIX.fullmatch(prefix := options.get("prefix", DEFAULT_PREFIX)):
        raise Invalid("The Kafka option prefix is up to 100 letters, digits, '.', '_' and '-'.")
    sasl, tls = _sasl(login, options), _tls(options)
    protocol = ("sasl_" if sasl else "") + ("ssl" if tls else "plaintext")
    return Address(
        ",".join(f"{host}:{port or DEFAULT_PORT}" for host, port in brokers),
        prefix,
        _number(options, "partitions", DEFAULT_PARTITIONS, 256),
        _number(options, "timeout", DEFAULT_TIMEOUT_S, 300),
        _number(options, "session_timeout", DEFAULT_SESSION_S, 300),
        {"security.protocol": protocol, **sasl, **tls},
    )


def _number(options: dict[str, str], name: str, default: int, most: int) -> int:
    text = options.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,3}", text) or not 1 <= int(text) <= most:
        raise Invalid(f"The Kafka option {name} is a whole number from 1 to {most}, not {text!r}.")
    return int(text)


def _sasl(login: str, options: dict[str, str]) -> dict[str, str]:
    if not login and "sasl" not in options:
        return {}
    user, _, password = login.partition(":")
    if not user or not password:
        raise Invalid("Logging in to Kafka takes both: kafka://user:password@host:port.")
    if (mechanism := options.get("sasl", MECHANISMS[0]).lower()) not in MECHANISMS:
        raise Invalid(f"The Kafka option sasl is one of {', '.join(MECHANISMS)}.")
    return {
        "sasl.mechanism": mechanism.upper(),
        "sasl.username": unquote(user),
        "sasl.password": unquote(password),
    }


def _tls(options: dict[str, str]) -> dict[str, str]:
    if not urls.wants_tls(options, _TLS_FILES):
        return {}
    settings = {"ssl.endpoint.identification.algorithm": "https"}
    for name in _TLS_FILES.keys() & options.keys():
        if not Path(options[name]).is_file():
            raise Invalid(f"The Kafka option {name} names {options[name]}, which is not a file.")
        settings[_TLS_FILES[name]] = options[name]
    return settings
