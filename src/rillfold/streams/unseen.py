"""Noticing the fields of a definition that no row of a file has."""

from collections.abc import Sequence

import msgspec

from rillfold.errors import suggestion
from rillfold.streams.events import Events, field_paths
from rillfold.streams.fields import Field

NAMES_REMEMBERED = 10_000


class UnseenFields:
    """Most likely such a field is misspelt, and a metric would silently stay empty."""

    def __init__(self, fields: Sequence[Field], needed: Sequence[Field]) -> None:
        self._fields, self._needed = fields, needed
        self._unseen = {name for field in fields for name in (field.name, *field.operands)}
        self._names: set[str] = set()

    def look(self, events: Events) -> None:
        self._unseen = {name for name in self._unseen if not any(events.column(name))}
        if not any(map(self._lacking, self._fields)):
            return
        for line in events.lines:
            try:
                names = {path for path, _ in field_paths(msgspec.json.decode(line, type=dict))}
            except ValueError, RecursionError:
                continue
            self._unseen -= names
            if len(self._names) < NAMES_REMEMBERED:
                self._names |= names

    def problem(self) -> str | None:
        """A field that may be absent is suspect only if the file has one spelt nearly the same."""
        for field in self._fields:
            if name := self._lacking(field):
                hint = suggestion(name, self._spare_names())
                if hint or field in self._needed:
                    return (
                        f"none of its rows has the field {name!r}.{hint}"
                        " If that is as it should be, pass --allow-missing (allow_missing=True)."
                    )
        return None

    def hint(self, problem: str) -> str:
        missing = (name for name in self._unseen if f"{name!r} is missing" in problem)
        return "".join(suggestion(name, self._spare_names()) for name in missing)

    def _lacking(self, field: Field) -> str | None:
        if field.name not in self._unseen:
            return None
        return next((name for name in field.operands or [field.name] if name in self._unseen), None)

    def _spare_names(self) -> set[str]:
        return self._names - {field.name for field in self._fields}
