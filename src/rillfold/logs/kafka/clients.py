"""Making librdkafka's clients, waiting for them on the event loop, and wording their errors."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException

from rillfold.concurrency import in_thread
from rillfold.errors import Invalid, Unavailable
from rillfold.logs.kafka.address import Address

SHORTEST_NAP_S = 0.001
LONGEST_NAP_S = 0.05
TROUBLE_S = 30.0
"""librdkafka repeats a connection's error only this often, so it is remembered as long."""


class Clients:
    def __init__(self, address: Address, name: str) -> None:
        self.address = address
        self.name = name
        """Of the consumer group. Our topics' names start with it."""
        self._trouble = ("", 0.0)
        self._closing: set[asyncio.Future[None]] = set()

    def make[Client](
        self, kind: Callable[[dict[str, Any]], Client], settings: dict[str, Any]
    ) -> Client:
        shared = {
            "bootstrap.servers": self.address.brokers,
            "client.id": "rillfold",
            # A topic that a broker made up would have its default retention and replicas.
            "allow.auto.create.topics": False,
            "socket.keepalive.enable": True,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "enable.metrics.push": False,
            "log_level": 0,
            "error_cb": self.note,
        }
        try:
            return kind(shared | self.address.security | settings)
        except KafkaException as error:
            raise Invalid(f"{self.address} cannot be used: {error.args[0].str()}") from None

    def consumer(self, settings: dict[str, Any]) -> Consumer:
        """Progress lives in the store, so no consumer commits an offset."""
        shared = {
            "group.id": self.name,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "isolation.level": "read_committed",
        }
        return self.make(Consumer, shared | settings)

    def retire(self, close: Callable[[], None]) -> None:
        """Closes a consumer in the background, since that waits for the brokers."""
        closing = asyncio.ensure_future(in_thread(close))
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing, return_exceptions=True)

    def failure(self, doing: str, error: KafkaError | str) -> Unavailable:
        """A refused login or certificate shows only as a timeout, so the cause is added."""
        why = error if isinstance(error, str) else error.str()
        trouble, at = self._trouble
        cause = f" ({trouble})" if trouble and time.monotonic() - at < TROUBLE_S else ""
        return Unavailable(f"{self.address} could not {doing}: {why}{cause}.")

    def note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error.str().partition(" (after ")[0], time.monotonic()


async def nap(quiet_since: float) -> None:
    """The pause between two polls of a client, which grows while it has nothing to report."""
    quiet_s = time.monotonic() - quiet_since
    await asyncio.sleep(min(max(quiet_s / 8, SHORTEST_NAP_S), LONGEST_NAP_S))
