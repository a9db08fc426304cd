"""Sharing partitions among folders, as a consumer group.

The group only says who folds what: its consumer fetches nothing and commits nothing. Two folders
on one partition waste work and do no harm, so in doubt a partition is everyone's.
"""

import asyncio
import time
from collections.abc import Callable, Collection

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from rillfold.concurrency import logger
from rillfold.logs.kafka.clients import Clients

POLL_S = 0.1
REFRESH_MS = 2000
"""How soon the group hears of partitions added to a topic."""
IDLE_SESSIONS = 3
"""A member that has not folded for this many session timeouts, say because it cannot reach the
store, leaves its partitions to the others until it folds again."""


class Group:
    def __init__(self, clients: Clients, on_change: Callable[[], None]) -> None:
        self._clients, self._on_change = clients, on_change
        self._session_s = clients.address.session_s
        self._task: asyncio.Task[None] | None = None
        self._wanted: frozenset[str] = frozenset()
        self._wanted_at = 0.0
        self._subscribed: frozenset[str] = frozenset()
        self._shared: frozenset[str] = frozenset()
        """The topics that the last assignment dealt out."""
        self._assigned: set[tuple[str, int]] = set()
        self._unsettled_at: float | None = None

    def share(self, names: Collection[str]) -> None:
        """Joins or stays, for these topics."""
        self._wanted, self._wanted_at = frozenset(names), time.monotonic()
        if names and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._belong())

    def mine(self, name: str, partition: int) -> bool:
        since = self._unsettled_at
        stalled = since is not None and time.monotonic() - since > self._session_s
        return stalled or name not in self._shared or (name, partition) in self._assigned

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _belong(self) -> None:
        session_ms = int(self._session_s * 1000)
        consumer = self._clients.consumer(
            {
                "group.protocol": "classic",
                # Unlike the sticky one, it spreads each topic and not just the sum of them.
                "partition.assignment.strategy": "roundrobin",
                "session.timeout.ms": session_ms,
                "heartbeat.interval.ms": min(session_ms // 4, 1000),
                "topic.metadata.refresh.interval.ms": REFRESH_MS,
            }
        )
        complaint = None
        try:
            while self._wanted and not self._idle():
                if self._subscribed != self._wanted:
                    self._subscribed = self._wanted
                    consumer.subscribe(
                        sorted(self._wanted), self._on_assign, self._on_revoke, self._on_lost
                    )
                error = (event := consumer.poll(0)) is not None and event.error()
                if error and complaint != (complaint := error.str()):
                    logger.warning("The consumer group %s: %s", self._clients.name, complaint)
                await asyncio.sleep(POLL_S)
        except KafkaException as error:
            logger.warning("Joining the consumer group anew, after: %s", error.args[0].str())
        finally:
            self._subscribed = self._shared = frozenset()
            self._clients.retire(consumer.close)

    def _idle(self) -> bool:
        return time.monotonic() - self._wanted_at > IDLE_SESSIONS * self._session_s

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        places = {(at.topic, at.partition) for at in partitions}
        held = [TopicPartition(*place, OFFSET_END) for place in places]
        consumer.assign(held)
        consumer.pause(held)
        self._assigned, self._shared, self._unsettled_at = places, self._subscribed, None
        self._on_change()

    def _on_revoke(self, *_: object) -> None:
        """Nobody else has them until the next assignment, so folding goes on until then."""
        self._unsettled_at = time.monotonic()

    def _on_lost(self, *_: object) -> None:
        """The group has moved on without this member. There is nothing to commit or undo."""
        self._assigned, self._unsettled_at = set(), time.monotonic()
