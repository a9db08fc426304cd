"""Appending records, and waiting until every replica in sync has them."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from rillfold.logs.kafka.clients import Clients, nap
from rillfold.logs.kafka.topics import MESSAGE_BYTES

QUEUE_KIB = 512 * 1024
"""Records on their way to the brokers. Past it, an append fails and may be tried again."""
TIME_HEADER = "time_us"
"""Kafka's own timestamps are in milliseconds."""

_CLOCK_IS_OFF = "this machine's clock is further from the broker's than the topic allows"


class Writer:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._producer: Producer | None = None
        self._polling: dict[int, asyncio.Task[None]] = {}
        self._active_at = 0.0

    def connect(self) -> Producer:
        """A new producer takes half a second to get its id, so it pays to call this early."""
        if self._producer is None:
            self._producer = self._clients.make(Producer, self._settings())
        return self._producer

    async def append(self, name: str, time_us: int, payloads: Sequence[tuple[int, bytes]]) -> None:
        producer, loop = self.connect(), asyncio.get_running_loop()
        reports: list[asyncio.Future[KafkaError | None]] = []
        self._active_at = time.monotonic()
        if id(producer) not in self._polling:
            self._polling[id(producer)] = loop.create_task(self._poll(producer))
        try:
            for partition, payload in payloads:
                reports.append(loop.create_future())
                producer.produce(
                    name,
                    payload,
                    partition=partition,
                    timestamp=time_us // 1000,
                    headers=[(TIME_HEADER, b"%d" % time_us)],
                    on_delivery=partial(_report, reports[-1]),
                )
        except BufferError:
            raise self._clients.failure("take the events", "too many are waiting") from None
        except KafkaException as refusal:
            errors = [refusal.args[0]]
        else:
            errors = [error for report in reports if (error := await report) is not None]
        if errors:
            if producer is self._producer:
                self.renew()
            off = errors[0].code() == KafkaError.INVALID_TIMESTAMP
            raise self._clients.failure("take the events", _CLOCK_IS_OFF if off else errors[0])

    def renew(self) -> None:
        """Leaves behind a producer's fatal error, and its memory of topics that are gone."""
        self._producer = None

    async def close(self) -> None:
        await asyncio.gather(*self._polling.values())
        self.renew()

    async def _poll(self, producer: Producer) -> None:
        try:
            while len(producer):
                await nap(self._active_at)
                try:
                    producer.poll(0)
                except KafkaException as fatal:
                    # Only this kind is raised. The reports of what it doomed are still to come.
                    self._clients.note(fatal.args[0])
        finally:
            del self._polling[id(producer)]

    def _settings(self) -> dict[str, Any]:
        return {
            "acks": "all",
            # The client's own retries must not repeat a record, as it may have no key.
            "enable.idempotence": True,
            "linger.ms": 0,
            "message.max.bytes": MESSAGE_BYTES,
            "queue.buffering.max.kbytes": QUEUE_KIB,
            "delivery.timeout.ms": int(self._clients.address.timeout_s * 1000),
            "request.timeout.ms": int(self._clients.address.timeout_s * 1000),
        }


def _report(future: asyncio.Future[KafkaError | None], error: KafkaError | None, _: object) -> None:
    if not future.cancelled():
        future.set_result(error)
