"""What callers see of flags and switches."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

type Kind = Literal["flag", "feature"]
type Switch = Literal["on", "read-only", "off"]
type Reason = Literal["disabled", "user", "server", "attributes", "partition", "static"]


class Flag(Struct, frozen=True, kw_only=True):
    """It is on for whoever any one rule lets in, unless it is `off`."""

    key: str
    partitions: int = 0
    users: list[str] = []
    servers: list[str] = []
    where: dict[str, list[str]] = {}
    description: str = ""
    off: bool = False
    changed: datetime


class Evaluation(Struct, frozen=True):
    """`reason` is the rule that decided. It is "static" if no partition could have mattered."""

    key: str
    enabled: bool
    reason: Reason


class Change(Struct, frozen=True):
    """One change to a flag or to a feature's switch, with the fields that it wrote."""

    time: datetime
    kind: Kind
    name: str
    action: str
    fields: dict[str, Any]
    note: str


class Changes(Struct, frozen=True):
    """Newest first."""

    changes: list[Change]
    next: str | None


class Feature(Struct, frozen=True, kw_only=True):
    """A feature's switch, which is the store's, and its health, which is one process's."""

    name: str
    switch: Switch = "on"
    note: str = ""
    changed: datetime | None = None
    cut_off: list[str] = []
    """The operations that are refused because something that they need is down."""
    reason: str | None = None
    running: int = 0


class Health(Struct, frozen=True):
    """Of something that operations need, as one process last found it."""

    name: str
    up: bool
    reason: str | None


class Features(Struct, frozen=True):
    features: list[Feature]
    dependencies: list[Health]
