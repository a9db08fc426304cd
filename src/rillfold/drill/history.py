"""What clients did and saw, and the checker that judges it. Nothing here does I/O.

Feeds, follows and counters are all judged as one thing: a key with members, each added once and
removed at most once. A read says how many times it found each member.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

type Outcome = Literal["acknowledged", "refused", "unknown"]
"""A refused write must never show, an acknowledged one must, and an unknown one may."""

type Member = tuple[str, str]
"""A key, and a name within it."""

DIGIT_BITS = 3
DIGITS = 16
"""Increments that one counter takes. Their total stays exact as a double."""


@dataclass
class Call:
    """One call of a client, with all its retries. Times are seconds on one steady clock."""

    began: float
    ended: float = math.inf
    outcome: Outcome = "unknown"
    retries: int = 0
    error: str = ""
    added: list[Member] = field(default_factory=list)
    removed: list[Member] = field(default_factory=list)
    saw: dict[str, Counter[str]] = field(default_factory=dict)
    """For each key that was read whole, the times that each member was in the answer."""
    lagging: bool = False
    """The read does not promise to be up to date."""
    final: bool = False
    """The read came after the healing, so what it lacks is lost."""
    background: bool = False
    """The drill itself was waiting for something, so the time that it took is no latency."""
    flaw: str = ""
    """What is wrong with the answer in itself, such as its order."""


@dataclass
class Verdict:
    """Each finding, in words."""

    lost: dict[Member, str] = field(default_factory=dict)
    duplicated: dict[Member, str] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)
    """One for each read that was stale, or showed what nobody wrote."""


def amount(digit: int) -> int:
    """Each increment of a counter has a digit of the total to itself. So the total tells how often
    each was applied, and a lost one cannot hide behind one that was counted twice."""
    return 1 << DIGIT_BITS * digit


def increments_in(total: float) -> Counter[str]:
    if total != int(total) or not 0 <= total < amount(DIGITS):
        return Counter([f"the total {total}"])
    times = {str(digit): int(total) // amount(digit) % amount(1) for digit in range(DIGITS)}
    return +Counter(times)


def check(history: Iterable[Call]) -> Verdict:
    calls, verdict = list(history), Verdict()
    adds: defaultdict[str, dict[str, Call]] = defaultdict(dict)
    removes: defaultdict[str, dict[str, Call]] = defaultdict(dict)
    for call in calls:
        for writes, members in ((adds, call.added), (removes, call.removed)):
            for key, name in members if call.outcome != "refused" else ():
                writes[key][name] = call

    for read in calls:
        flaws = [read.flaw] if read.flaw else []
        for key in read.saw:
            for name, kind, what in _faults(read, key, adds[key], removes[key]):
                finding = f"{key}: {name} {what}"
                if kind == "twice":
                    verdict.duplicated[key, name] = finding
                elif kind == "behind" and read.final:
                    verdict.lost[key, name] = finding
                elif kind == "unwritten" or not read.lagging:
                    flaws.append(f"{finding}, in a read at {read.began:.1f} s")
        verdict.wrong += flaws[:1]

    # A write that no last read looked for cannot be called safe.
    checked = {key for read in calls if read.final for key in read.saw}
    for key in adds.keys() - checked:
        for name, add in adds[key].items():
            if add.outcome == "acknowledged":
                verdict.lost[key, name] = f"{key}: {name} could not be read at the end"
    return verdict


def _faults(
    read: Call, key: str, adds: dict[str, Call], removes: dict[str, Call]
) -> Iterator[tuple[str, Literal["twice", "behind", "unwritten"], str]]:
    def must_show(write: Call | None) -> bool:
        return write is not None and write.outcome == "acknowledged" and write.ended <= read.began

    def may_show(write: Call | None) -> bool:
        return write is not None and write.began <= read.ended

    for name in sorted(adds.keys() | read.saw[key].keys()):
        add, remove, times = adds.get(name), removes.get(name), read.saw[key][name]
        if times and not may_show(add):
            yield name, "unwritten", "is there, and was refused or never written"
        elif times > 1:
            yield name, "twice", f"took effect {times} times"
        elif times and must_show(remove):
            yield name, "behind", "is there, after its removal was acknowledged"
        elif not times and must_show(add) and not may_show(remove):
            yield name, "behind", "is missing, after it was acknowledged"
