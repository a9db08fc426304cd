"""The types by name, and reading a state that nobody vouches for."""

from functools import cache
from itertools import chain
from typing import Any

import msgspec

from rillfold import limits
from rillfold.algebra.crdts.base import Replicated, is_name
from rillfold.algebra.crdts.counters import Clock, GCounter
from rillfold.algebra.crdts.document import Document, to_state
from rillfold.algebra.crdts.maps import FIELDS, ORMap
from rillfold.algebra.crdts.sets import GSet, TwoPhaseSet
from rillfold.algebra.crdts.state import Path
from rillfold.errors import Invalid, suggestion

TYPES: dict[str, type[Replicated[Any]]] = {
    **FIELDS,
    **{kind.type_name: kind for kind in (GCounter, GSet, TwoPhaseSet, Clock)},
}

_decode = msgspec.json.Decoder(Document).decode


def type_named(name: str) -> type[Replicated[Any]]:
    if not isinstance(name, str) or name not in TYPES:
        hint = suggestion(str(name)[:60], TYPES) or f" The types are {', '.join(TYPES)}."
        raise Invalid(f"There is no type {name!r:.60}.{hint}")
    return TYPES[name]


def decode(encoded: bytes | str | Document) -> Replicated[Any]:
    """A new copy from what `encode` or `document` gave. Anything else raises `Invalid`."""
    try:
        document = encoded if isinstance(encoded, Document) else _decode(encoded)
        kind, state = type_named(document.type), to_state(document)
        holder = cache(lambda path: _type_at(kind, path))
        tags = ((place, None) for place in state.tags.values())
        for (path, name), entry in chain(tags, state.tallies.items(), state.marks.items()):
            if not holder(path).allows(name, entry):
                raise Invalid(f"a {holder(path).type_name} cannot hold its entry {name!r:.60}")
    except (ValueError, RecursionError) as error:
        raise Invalid(f"This is not a value's state: {str(error).rstrip('.')}.") from None
    return kind.of(state)


def _type_at(kind: type[Replicated[Any]], path: Path) -> type[Replicated[Any]]:
    if len(path) > limits.MAP_DEPTH:
        raise Invalid(f"its maps nest more than {limits.MAP_DEPTH} deep")
    for name, field_type in path:
        if kind is not ORMap or field_type not in FIELDS or not is_name(name):
            raise Invalid(
                f"a {kind.type_name} has no field {name!r:.60} of type {field_type!r:.60}"
            )
        kind = FIELDS[field_type]
    return kind
