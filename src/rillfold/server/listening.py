"""Listening sockets."""

import re
import socket

from rillfold.errors import Invalid, Unavailable

BACKLOG = 2048


def parse_address(address: str) -> tuple[str, int]:
    """HOST:PORT, [IPV6]:PORT, or :PORT for every interface."""
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise Invalid(f"An address is HOST:PORT, such as 127.0.0.1:8302, not {address!r}.")
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def listen(address: str) -> socket.socket:
    host, port = parse_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        why = (error.strerror or str(error)).partition(" (while")[0]
        raise Unavailable(f"Cannot listen on {address}: {why}.") from error


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
