"""A state as JSON. Equal states give equal bytes."""

from typing import Annotated

import msgspec
from msgspec import Meta

from rillfold.algebra.crdts.state import NUMBER_MAX, Mark, Path, State, Tally
from rillfold.errors import Invalid

FORMAT = 1

type _Count = Annotated[int, Meta(ge=0, le=NUMBER_MAX)]
type _Number = Annotated[int, Meta(ge=1, le=NUMBER_MAX)]
type _Actor = Annotated[str, Meta(min_length=1, max_length=64)]


class Document(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The state of a replicated value, or a delta."""

    format: int
    type: str
    seen: dict[_Actor, list[tuple[_Number, _Number]]] = {}
    tags: list[tuple[Path, str, _Actor, _Number]] = []
    tallies: list[tuple[Path, _Actor, _Count, _Count, _Count, _Count]] = []
    marks: list[tuple[Path, str, _Count, bool, str]] = []


def to_document(type_name: str, state: State) -> Document:
    return Document(
        FORMAT,
        type_name,
        {actor: list(runs) for actor, runs in sorted(state.seen.runs.items())},
        [(*place, *dot) for dot, place in sorted(state.tags.items())],
        [(*place, *tally) for place, tally in sorted(state.tallies.items())],
        [(*place, *mark) for place, mark in sorted(state.marks.items())],
    )


def to_state(document: Document) -> State:
    """Checks what holds for every type."""
    if document.format != FORMAT:
        raise Invalid(f"its format is {document.format}, and this release reads {FORMAT}")
    state = State(
        tags={(actor, number): (path, text) for path, text, actor, number in document.tags},
        tallies={entry[:2]: Tally(*entry[2:]) for entry in document.tallies},
        marks={entry[:2]: Mark(*entry[2:]) for entry in document.marks},
    )
    for actor, runs in document.seen.items():
        if any(first > last for first, last in runs):
            raise Invalid("a run of dots ends before it starts")
        state.seen.add(actor, runs)
    kept = len(state.tags) + len(state.tallies) + len(state.marks)
    if kept < len(document.tags) + len(document.tallies) + len(document.marks):
        raise Invalid("an entry is there twice")
    if not all(dot in state.seen for dot in state.tags):
        raise Invalid("a tag's dot is not among those seen")
    if any(t.reset_up > t.up or t.reset_down > t.down for t in state.tallies.values()):
        raise Invalid("more of a tally is reset than was counted")
    if any(mark.deleted and mark.text for mark in state.marks.values()):
        raise Invalid("a deleted mark has text")
    return state
