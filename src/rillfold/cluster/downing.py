"""The one rule by which a member is downed for being unreachable.

A side is the members that have seen the current gossip, accusations included: they have proved
that they can hear and be heard. A side that is a majority downs those who stay in doubt outside
it. No side ever downs itself, so a split with no majority costs nothing once it heals.
"""

from enum import StrEnum

from rillfold.cluster.state import State, Status, Verdict
from rillfold.cluster.timing import Timing


class Downing(StrEnum):
    KEEP_MAJORITY = "keep-majority"
    MANUAL = "manual"


class KeepMajority:
    def __init__(self, me: str, timing: Timing) -> None:
        self._me = me
        self._waits_s = {
            Verdict.SUSPECT: float("inf"),
            Verdict.UNREACHABLE: timing.down_after_s,
            Verdict.GONE: timing.down_gone_after_s,
        }
        self._doubted_since_s: dict[str, float] = {}

    def observe(self, state: State, awake_s: float) -> None:
        since_s = self._doubted_since_s
        self._doubted_since_s = {each: since_s.get(each, awake_s) for each in state.doubts}

    def decide(self, state: State, seen: int, awake_s: float) -> State:
        """The state after any downing that is due and is this member's to do."""
        overdue = [
            subject
            for subject, verdict in state.doubts.items()
            if awake_s - self._doubted_since_s[subject] >= self._waits_s[verdict]
        ]
        side = seen & state.voters or seen
        if not overdue or side & -side != 1 << state.positions[self._me]:
            return state
        if not state.is_majority(seen):
            return state
        if outside := [each for each in overdue if not seen >> state.positions[each] & 1]:
            return state.with_status(self._me, outside, Status.DOWN)
        # The accused have seen this version, so they were alive. A new one asks them again.
        self._doubted_since_s.update(dict.fromkeys(overdue, awake_s))
        return state.changed(self._me)
