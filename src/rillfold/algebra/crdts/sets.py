"""Sets of strings."""

from collections.abc import Iterator

from rillfold.algebra.crdts.base import Clearable, Replicated, is_name, names
from rillfold.algebra.crdts.dots import Dot
from rillfold.algebra.crdts.state import Mark, Tally
from rillfold.errors import Conflict

_ADDED, _REMOVED = Mark(0), Mark(0, deleted=True)
_ELEMENT = "An element"


class _MarkedSet(Replicated[set[str]]):
    @property
    def value(self) -> set[str]:
        return {element for (_, element), mark in self._state.marks.items() if not mark.deleted}

    def __contains__(self, element: str) -> bool:
        return self._state.marks.get(((), element)) == _ADDED

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.value))

    def add(self, *elements: str) -> None:
        marks = dict.fromkeys(names(elements, _ELEMENT), _ADDED)
        for element in marks:
            if self._state.marks.get(((), element)) == _REMOVED:
                raise Conflict(
                    f"{element!r:.60} was removed, which in a {self.type_name} is for good."
                )
        self._mark(marks)


class GSet(_MarkedSet):
    """A set that only grows."""

    type_name = "g-set"

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return entry == _ADDED and is_name(name)


class TwoPhaseSet(_MarkedSet):
    """A set in which a remove is for good, even if it comes before the add."""

    type_name = "2p-set"

    def remove(self, *elements: str) -> None:
        self._mark(dict.fromkeys(names(elements, _ELEMENT), _REMOVED))

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return entry in (_ADDED, _REMOVED) and is_name(name)


class ORSet(Clearable[set[str]]):
    """A set in which a remove cancels the adds that it has seen, so a concurrent add wins."""

    type_name = "set"

    @property
    def value(self) -> set[str]:
        return set(self._state.tagged(self._path))

    def __contains__(self, element: str) -> bool:
        return element in self._state.tagged(self._path)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.value))

    def add(self, *elements: str) -> None:
        added = names(elements, _ELEMENT)
        self._retag(self._dots(added), added)

    def remove(self, *elements: str) -> None:
        """An element that is not there is passed over."""
        self._retag(self._dots(names(elements, _ELEMENT)))

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return entry is None and is_name(name)

    def _dots(self, elements: list[str]) -> list[Dot]:
        tagged = self._state.tagged(self._path)
        return [dot for element in elements for dot in tagged.get(element, ())]
