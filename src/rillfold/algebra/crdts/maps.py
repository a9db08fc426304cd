"""Maps whose fields are replicated values."""

from collections import Counter
from typing import Any

from rillfold import checks, limits
from rillfold.algebra.crdts.base import Clearable
from rillfold.algebra.crdts.counters import PNCounter
from rillfold.algebra.crdts.registers import Flag, LWWRegister, MVRegister
from rillfold.algebra.crdts.sets import ORSet
from rillfold.algebra.crdts.state import Path
from rillfold.errors import Invalid, TooLarge


class ORMap(Clearable[dict[str, Any]]):
    """Named counters, sets, registers, flags and maps. A field exists while it holds something.

    A field's type is part of its name, so copies that disagree on the type still merge.
    Removing a field cancels what this copy has seen of it, and concurrent changes stay.
    """

    type_name = "map"

    @property
    def value(self) -> dict[str, Any]:
        """If fields of several types share a name, each shows as `name:type`."""
        depth = len(self._path)
        tree: dict[tuple[str, str], Any] = {}
        for path, part in self._state.by_path().items():
            if path[:depth] == self._path:
                branch = tree
                for step in path[depth:-1]:
                    branch = branch.setdefault(step, {})
                branch[path[-1]] = FIELDS[path[-1][1]].of(part).value
        return _named(tree)

    def field[Field: Clearable[Any]](self, name: str, kind: type[Field]) -> Field:
        """A field to read and change in place."""
        if kind not in FIELDS.values():
            raise Invalid(f"A map's field is a {', '.join(FIELDS)}: one that can be emptied.")
        field = kind()
        field._copy, field._path = self._copy, self._step(name, field.type_name)
        return field

    def counter(self, name: str) -> PNCounter:
        return self.field(name, PNCounter)

    def set(self, name: str) -> ORSet:
        return self.field(name, ORSet)

    def register(self, name: str) -> LWWRegister:
        return self.field(name, LWWRegister)

    def mv_register(self, name: str) -> MVRegister:
        return self.field(name, MVRegister)

    def flag(self, name: str) -> Flag:
        return self.field(name, Flag)

    def map(self, name: str) -> ORMap:
        return self.field(name, ORMap)

    def remove(self, *names: str) -> None:
        """Removes the fields with these names, of every type."""
        for path in [self._step(name, kind) for name in names for kind in FIELDS]:
            self._apply(self._state.clearing(path))

    def _step(self, name: str, kind: str) -> Path:
        checks.name(name, "A field's name")
        if len(self._path) >= limits.MAP_DEPTH:
            raise TooLarge(f"Maps nest up to {limits.MAP_DEPTH} deep.")
        return (*self._path, (name, kind))


FIELDS: dict[str, type[Clearable[Any]]] = {
    kind.type_name: kind for kind in (PNCounter, ORSet, LWWRegister, MVRegister, Flag, ORMap)
}


def _named(tree: dict[tuple[str, str], Any]) -> dict[str, Any]:
    uses = Counter(name for name, _ in tree)
    named: dict[str, Any] = {}
    for (name, kind), value in sorted(tree.items(), key=lambda field: field[0]):
        shown = name
        while shown in named or (shown in uses and (uses[name] > 1 or shown != name)):
            shown += f":{kind}"
        named[shown] = _named(value) if kind == ORMap.type_name else value
    return named
