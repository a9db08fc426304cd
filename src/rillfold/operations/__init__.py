"""Every operation, declared once.

Its HTTP route, its OpenAPI entry and its remote call all follow from that declaration.
"""

from importlib import import_module
from typing import Any

from rillfold.operations.declaration import DECLARED, Operation

_MODULES = [
    "feeds",
    "feeds_controls",
    "social",
    "reactions",
    "streams",
    "streams_undo",
    "stats",
    "live",
    "values",
    "search",
    "series",
    "records",
    "flags",
    "features",
    "cold",
    "cluster",
    "status",
]


def all_operations() -> list[Operation[Any, Any]]:
    for module in _MODULES:
        import_module(f"{__name__}.{module}")
    return DECLARED
