"""Who may call a server."""

import hmac
import ipaddress
import re
from collections.abc import Mapping
from functools import lru_cache

from rillfold.errors import Forbidden, Invalid, Unauthorized

_KEY = re.compile(r"[!-~]+")
_HOST = re.compile(rb"\[(.*)\](?::\d*)?|([^:]*)(?::\d*)?")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    """With a key, whoever holds it. Without one, the programs of this machine, but no web page."""

    def __init__(self, api_key: str | None, read_key: str | None) -> None:
        if read_key and (not api_key or read_key == api_key):
            raise Invalid("A read-only key needs an API key as well, and a different one.")
        if not all(_KEY.fullmatch(key) for key in (api_key, read_key) if key):
            raise Invalid("A key is made of ASCII letters, digits and punctuation, with no spaces.")
        self._api_key = api_key.encode() if api_key else None
        self._read_key = read_key.encode() if read_key else None

    def check(self, headers: Mapping[bytes, bytes], *, writes: bool) -> None:
        if self._api_key is None:
            return _refuse_foreign_pages(headers)
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        key = key.strip() if scheme.lower() == b"bearer" else b""
        if hmac.compare_digest(key, self._api_key):
            return None
        if not (self._read_key and hmac.compare_digest(key, self._read_key)):
            raise Unauthorized("Send this server's key, as `Authorization: Bearer KEY`.")
        if writes:
            raise Forbidden("This key is read-only.")
        return None


def _refuse_foreign_pages(headers: Mapping[bytes, bytes]) -> None:
    """A browser names a page's own site in Origin. If that site has pointed its name at this
    machine, to pass for the same origin, the name shows in Host."""
    host = headers.get(b"host", b"localhost")
    match = _HOST.fullmatch(host)
    if not (match and is_loopback((match[1] or match[2] or b"").decode("latin-1"))):
        raise Forbidden("A server with no key answers only to localhost. Set one to use a name.")
    origin = headers.get(b"origin")
    embedded = headers.get(b"sec-fetch-mode") != b"navigate"
    if origin not in (None, b"http://" + host) or (
        embedded and headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
    ):
        raise Forbidden("A server with no key does not answer other sites' web pages.")
