"""Settings. A flag or argument beats a `RILLFOLD_*` variable, which beats `rillfold.toml`."""

import os
from pathlib import Path
from typing import Any, Self
lazy import tomllib

import msgspec

from rillfold.errors import Invalid, suggestion

FILE = Path("rillfold.toml")
"""Unless `RILLFOLD_CONFIG` names another."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    store: str = "./rillfold-data"
    log: str | None = None
    search: str | None = None
    """Where the search index is: a folder, or an OpenSearch's URL."""
    archive: str | list[str] = []
    """The places that a server's clients may archive streams to."""
    sites: str | list[str | list[str]] | None = None
    """The three sites of cold storage."""
    scrub_mb_per_s: float | None = None
    api_key: str | None = None
    read_key: str | None = None
    listen: str = "127.0.0.1:8302"
    roshi_listen: str | None = None
    workers: int = 1
    gossip: str | None = None
    advertise: str | None = None
    join: str | list[str] | None = None
    cluster_secret: str | None = None
    zone: str | None = None
    downing: str = "keep-majority"
    node_id: int | None = None
    """This server's number in the ids that it makes. Without one, it leases a number."""
    plugin: str | None = None
    """A module for commands to import first, such as one that registers aggregates."""

    def __repr__(self) -> str:
        return "Settings(...)"  # They hold keys and passwords.

    @classmethod
    def gather(cls, **given: Any) -> Self:
        """An argument of None is not given."""
        names = cls.__struct_fields__
        file = Path(named) if (named := os.environ.get("RILLFOLD_CONFIG")) else FILE
        found = read_document(file) if named or file.is_file() else {}
        for name in found.keys() - set(names):
            raise Invalid(f"{file} has an unknown setting {name!r}.{suggestion(name, names)}")
        found |= {name: v for name in names if (v := os.environ.get(f"RILLFOLD_{name.upper()}"))}
        found |= {name: value for name, value in given.items() if value is not None}
        for name in (name for name, value in found.items() if value == ""):
            raise Invalid(f"The setting {name!r} is empty.")
        try:
            return msgspec.convert(found, cls, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid(f"A setting is not valid: {str(error).replace('`$.', '`')}.") from None


def read_document(path: Path) -> Any:
    """A TOML file, or a JSON one."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.json.decode(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path} is not valid TOML or JSON: {error}.") from error
