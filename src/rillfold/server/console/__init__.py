"""The console: one page that holds its own styles and modules, and no data.

A browser cannot send a key with a request for a script. So the modules travel inside the page, in
an import map, and the server needs no route that is open to all.
"""

import json
import secrets
from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from pathlib import Path

MEDIA_TYPE = b"text/html; charset=utf-8"

_FOLDER = Path(__file__).parent
_POLICY = (
    b"default-src 'none'; script-src 'nonce-%b'; style-src 'nonce-%b'; connect-src 'self';"
    b" img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    b" require-trusted-types-for 'script'; trusted-types 'none'"
)


def is_wanted(path: bytes, headers: Mapping[bytes, bytes]) -> bool:
    """Whether a browser is opening the console. Lacking the key, it gets the page, which asks."""
    return path == b"/" and b"text/html" in headers.get(b"accept", b"")


def page() -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """The body and headers of one reply."""
    nonce = secrets.token_hex(16).encode()
    return _template().replace(b"{nonce}", nonce), [
        (b"content-security-policy", _POLICY % (nonce, nonce)),
        (b"cache-control", b"no-store"),
        (b"referrer-policy", b"same-origin"),
    ]


@cache
def _template() -> bytes:
    imports = {}
    for path in sorted(_FOLDER.rglob("*.js")):
        name = path.relative_to(_FOLDER).as_posix()
        source = path.read_bytes() + f"//# sourceURL={name}".encode()
        imports[name] = _data_url("text/javascript", source)
    styles = b"\n".join(path.read_bytes() for path in sorted(_FOLDER.rglob("*.css")))
    return (
        (_FOLDER / "index.html")
        .read_bytes()
        .replace(
            b"{icon}", _data_url("image/svg+xml", (_FOLDER / "icon.svg").read_bytes()).encode()
        )
        .replace(b"{imports}", json.dumps({"imports": imports}).encode())
        .replace(b"{styles}", styles)
    )


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
