"""One command sent to the replicas of one shard, and the moment when enough have answered."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from rillfold.engines.farm.instance import SLOW_S, Instance
from rillfold.engines.farm.link import Failure
from rillfold.engines.farm.meter import Meter
from rillfold.errors import Unavailable

type Route = tuple[Instance, ...]
"""The instance of each replica that holds a key."""

type Outcome = list[Any] | Unavailable
"""The distinct answers, so a single one when the replicas agree, or why there were too few."""


class Policy(NamedTuple):
    """How many replicas a read involves."""

    ask: int
    """Asked at once, as far as they are healthy."""
    votes: int
    """Voting answers to wait for."""
    least_votes: int
    """Voting answers to settle for when no more can come."""
    hedge_s: float
    """When to ask all the rest."""
    wait_for_all: bool = False
    """Until the hedge, wait for everyone who was asked."""
    linger: bool = False
    """Compare the answers that come after the reply, for repair."""
    meter: Meter | None = None


def _no_quorum(problems: list[str]) -> Unavailable:
    return Unavailable(f"no quorum ({'; '.join(problems)})")


def start_write(
    route: Route, command: bytes, quorum: int, timeout_s: float
) -> asyncio.Future[Outcome]:
    """Sends to every replica. Resolves at the quorum, and leaves the others to finish."""
    outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    deadline = monotonic() + timeout_s
    answers: list[Any] = []
    problems: list[str] = []

    def receive(instance: Instance, reply: Any) -> None:
        if outcome.done():
            return
        if isinstance(reply, Failure):
            problems.append(f"{instance.address}: {reply}")
        elif monotonic() > deadline:
            # By now an earlier acknowledger may have restarted and been refilled without it.
            problems.append(f"{instance.address}: it answered after more than {timeout_s:g} s")
        else:
            answers.append(reply)
        if len(answers) == quorum:
            outcome.set_result(answers)
        elif len(problems) > len(route) - quorum:
            outcome.set_result(_no_quorum(problems))

    for instance in route:
        instance.send_write(command, partial(receive, instance))
    return outcome


class Read:
    """Resolves `outcome` once enough voting replicas have answered, or else all replicas have."""

    __slots__ = (
        *("_began", "_command", "_doubtful", "_hedge", "_on_late_dispute", "_policy", "_problems"),
        *("_size", "_spare", "_votes", "_waiting", "_wanted", "outcome"),
    )

    def __init__(
        self,
        route: Route,
        command: bytes,
        policy: Policy,
        on_late_dispute: Callable[[list[Any]], None] | None = None,
    ) -> None:
        """Healthy replicas are asked in the order of `route`."""
        loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[Outcome] = loop.create_future()
        self._command = command
        self._policy = policy
        self._on_late_dispute = on_late_dispute
        self._size = len(route)
        self._began = now = monotonic()
        self._votes: list[Any] = []
        self._doubtful: list[Any] = []
        self._problems: list[str] = []
        self._waiting: list[Instance] = []

        self._spare = [i for i in route if i.voting and i.slow_until < now and not i.link.failure]
        ask = max(policy.votes, min(policy.ask, len(self._spare)))
        self._wanted = ask if policy.wait_for_all else policy.votes
        if len(self._spare) < len(route):
            rest = (instance for instance in route if instance not in self._spare)
            self._spare += sorted(rest, key=lambda i: (not i.voting, i.slow_until))
            if sum(instance.voting and instance.up for instance in route) < policy.votes:
                ask = len(route)
        self._hedge = loop.call_later(policy.hedge_s, self._on_hedge)
        self._ask(ask)
        if not self._waiting:
            self._advance()

    def _ask(self, outstanding: int) -> None:
        while self._spare and len(self._waiting) < outstanding:
            instance = self._spare.pop(0)
            if failure := instance.link.send(self._command, partial(self._receive, instance)):
                self._note(instance, failure)
            else:
                self._waiting.append(instance)
                if meter := self._policy.meter:
                    meter.counts["select.send_to"] += 1

    def _note(self, instance: Instance, failure: Failure) -> None:
        self._problems.append(f"{instance.address}: {failure}")
        if meter := self._policy.meter:
            meter.counts["select.partial_error"] += 1

    def _receive(self, instance: Instance, reply: Any) -> None:
        self._waiting.remove(instance)
        if isinstance(reply, Failure):
            self._note(instance, reply)
        elif reply[0] == instance.identity:
            if not self._votes and (meter := self._policy.meter):
                meter.timings_s["select.first_response"].append(monotonic() - self._began)
            self._votes.append(reply[1])
        else:
            instance.voting = False
            self._doubtful.append(reply[1])
            self._problems.append(f"{instance.address}: it is still being refilled")
        self._advance()

    def _on_hedge(self) -> None:
        if self.outcome.done():
            return
        if self._all_equally_busy():
            self._hedge = asyncio.get_running_loop().call_later(
                self._policy.hedge_s, self._on_hedge
            )
            return
        for instance in self._waiting:
            instance.slow_until = monotonic() + SLOW_S
        self._wanted = self._policy.votes
        if len(self._votes) < self._wanted:
            if self._spare and (meter := self._policy.meter):
                meter.counts["select.send_all_promotion"] += 1
            self._ask(self._size)
        self._advance()

    def _all_equally_busy(self) -> bool:
        """Then the wait is the farm's load and no one's fault, and a hedge would only add to it."""
        if not self._spare:
            return False
        shortest = min(instance.link.backlog_bytes for instance in self._spare)
        lately = monotonic() - self._policy.hedge_s
        links = [instance.link for instance in self._waiting]
        return all(link.heard_at > lately and link.backlog_bytes < 2 * shortest for link in links)

    def _advance(self) -> None:
        if not self.outcome.done():
            self._decide()
        elif self._policy.linger and self._on_late_dispute and not self._waiting:
            answers = _distinct(self._votes)
            if len(answers) > 1:
                self._on_late_dispute(answers)

    def _decide(self) -> None:
        votes = self._votes
        if len(votes) < self._wanted:
            self._ask(self._wanted - len(votes))
            if self._waiting:
                return
        self._hedge.cancel()
        if len(votes) >= self._policy.votes:
            self.outcome.set_result(_distinct(votes))
        elif len(votes) >= self._policy.least_votes or len(votes + self._doubtful) == self._size:
            # Short of a quorum, only a replica that cannot vote may hold an acknowledged write.
            self.outcome.set_result(_distinct(votes + self._doubtful))
        else:
            self.outcome.set_result(_no_quorum(self._problems))


def _distinct(answers: list[Any]) -> list[Any]:
    distinct = answers[:1]
    for answer in answers[1:]:
        if answer not in distinct:
            distinct.append(answer)
    return distinct
