"""The state that every type is a view of, and the one merge.

A state has three parts, each of which merges by itself:

- *Tags* are text under a dot. A tag that one side has seen and no longer holds was removed, so a
  remove cancels only what it saw, and leaves no tombstone.
- *Tallies* are each actor's running totals, with the part of them that a reset has seen.
- *Marks* are text with a stamp. The highest stamp wins, and a delete wins a tie.

Everything lies at a path, which is empty outside maps. A delta is just a small state.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rillfold.algebra.crdts.dots import Dot, Dots

NUMBER_MAX = 2**63 - 1

type Path = tuple[tuple[str, str], ...]
"""The (name, type) of a field in each map on the way."""

type Place = tuple[Path, str]
"""A path, and a tag's text, a tally's actor or a mark's name."""


class Tally(NamedTuple):
    up: int = 0
    down: int = 0
    reset_up: int = 0
    reset_down: int = 0

    @property
    def live(self) -> bool:
        return self.up > self.reset_up or self.down > self.reset_down

    @property
    def total(self) -> int:
        return (self.up - self.reset_up) - (self.down - self.reset_down)


class Mark(NamedTuple):
    stamp: int
    deleted: bool = False
    text: str = ""


@dataclass(slots=True)
class State:
    seen: Dots = field(default_factory=Dots)
    tags: dict[Dot, Place] = field(default_factory=dict)
    tallies: dict[Place, Tally] = field(default_factory=dict)
    marks: dict[Place, Mark] = field(default_factory=dict)
    _index: dict[Path, dict[str, set[Dot]]] | None = field(default=None, compare=False, repr=False)

    def copy(self) -> State:
        return State(Dots({**self.seen.runs}), {**self.tags}, {**self.tallies}, {**self.marks})

    def absorb(self, other: State) -> None:
        """Merges `other` in, in time that goes by the size of `other`."""
        suspects = other.seen if other.seen.count() < len(self.tags) else self.tags
        for dot in [d for d in suspects if d in self.tags and d not in other.tags]:
            if dot in other.seen:
                self._untag(dot)
        for dot, place in other.tags.items():
            if dot not in self.seen:
                self._tag(dot, place)
            elif place > self.tags.get(dot, place):
                # Two copies shared an actor. One change is lost, but the same one everywhere.
                self._untag(dot)
                self._tag(dot, place)
        for actor, runs in other.seen.runs.items():
            self.seen.add(actor, runs)
        for place, tally in other.tallies.items():
            ours = self.tallies.get(place)
            self.tallies[place] = Tally(*map(max, ours, tally, strict=False)) if ours else tally
        for place, mark in other.marks.items():
            self.marks[place] = max(mark, self.marks.get(place, mark))

    def tagged(self, path: Path) -> dict[str, set[Dot]]:
        """The dots of each text at a path."""
        if self._index is None:
            self._index = {}
            for dot, place in self.tags.items():
                self._tag(dot, place)
        return self._index.get(path, {})

    def clearing(self, prefix: Path) -> State:
        """The delta that cancels all that is now at or under a path."""
        depth = len(prefix)
        return State(
            Dots.of(dot for dot, (path, _) in self.tags.items() if path[:depth] == prefix),
            tallies={
                place: Tally(tally.up, tally.down, tally.up, tally.down)
                for place, tally in self.tallies.items()
                if place[0][:depth] == prefix and tally.live
            },
            marks={
                place: Mark(mark.stamp, deleted=True)
                for place, mark in self.marks.items()
                if place[0][:depth] == prefix and not mark.deleted
            },
        )

    def progress(self, actor: str) -> int:
        """A number that rises with every change that an actor signs."""
        tallies = (tally for (_, owner), tally in self.tallies.items() if owner == actor)
        return self.seen.last(actor) + sum(tally.up + tally.down for tally in tallies)

    def by_path(self) -> dict[Path, State]:
        """What is live at each path, as if it lay at the top. For reading only."""
        parts: defaultdict[Path, State] = defaultdict(State)
        for dot, (path, text) in self.tags.items():
            parts[path].tags[dot] = (), text
        for (path, actor), tally in self.tallies.items():
            if tally.live:
                parts[path].tallies[(), actor] = tally
        for (path, name), mark in self.marks.items():
            if not mark.deleted:
                parts[path].marks[(), name] = mark
        return parts

    def _tag(self, dot: Dot, place: Place) -> None:
        self.tags[dot] = place
        if self._index is not None:
            self._index.setdefault(place[0], {}).setdefault(place[1], set()).add(dot)

    def _untag(self, dot: Dot) -> None:
        path, text = self.tags.pop(dot)
        if self._index is not None:
            texts = self._index[path]
            texts[text].remove(dot)
            if not texts[text]:
                del texts[text]
                if not texts:
                    del self._index[path]
