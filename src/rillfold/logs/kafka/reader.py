"""Reading any partition from any offset, outside the consumer group."""

import asyncio
import threading
import time
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from rillfold.concurrency import in_thread
from rillfold.logs.contract import Extent, Fetched, Record
from rillfold.logs.kafka.clients import Clients, nap
from rillfold.times import LATEST_US

READS_AT_ONCE = 4
STEP_RECORDS = 5000
"""Taken from the client at a time, which holds up the event loop for a few milliseconds."""
OVERHEAD_BYTES = 100
"""What a record costs in memory beside its payload."""

_SETTINGS = {
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "check.crcs": True,
    # A read is for records known to be there, and a fetch left waiting would delay the next.
    "fetch.wait.max.ms": 2,
    "fetch.queue.backoff.ms": 2,
    "fetch.error.backoff.ms": 50,
    "max.partition.fetch.bytes": 4 * 2**20,
    "queued.max.messages.kbytes": 16 * 1024,
}


class _Fetcher:
    """A consumer, and the topics that it has been told of."""

    def __init__(self, consumer: Consumer) -> None:
        self.consumer = consumer
        self.names: set[str] = set()
        self._in_use = threading.Lock()

    def learn(self, name: str, timeout_s: float) -> None:
        """Left to itself, a connected consumer takes up to a second to look a new topic up."""
        with self._in_use:
            self.consumer.list_topics(name, timeout_s)
        self.names.add(name)

    def close(self) -> None:
        with self._in_use:
            self.consumer.close()


class Reader:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._idle: list[_Fetcher] = []
        self._renewals = 0
        self._turns = asyncio.Semaphore(READS_AT_ONCE)

    async def read(
        self, name: str, extent: Extent, start: int, max_bytes: int, *, foreign: bool
    ) -> Fetched | None:
        """Records from `start` towards the extent's end, or None if `start` is no longer there."""
        async with self._turns:
            fetcher = (
                self._idle.pop() if self._idle else _Fetcher(self._clients.consumer(_SETTINGS))
            )
            consumer, renewals = fetcher.consumer, self._renewals
            try:
                if name not in fetcher.names:
                    await in_thread(partial(fetcher.learn, name, self._clients.address.timeout_s))
                consumer.assign([TopicPartition(name, extent.partition, start)])
                fetched = await self._take(consumer, extent, start, max_bytes, foreign)
                consumer.unassign()
            except BaseException as error:
                self._clients.retire(fetcher.close)
                if not isinstance(error, KafkaException):
                    raise
                if error.args[0].code() == KafkaError._AUTO_OFFSET_RESET:
                    return None
                raise self._clients.failure(f"read the topic {name}", error.args[0]) from None
            if renewals == self._renewals:
                self._idle.append(fetcher)
            else:
                self._clients.retire(fetcher.close)
            return fetched

    def renew(self) -> None:
        """Leaves behind the consumers' memory of topics that are gone."""
        self._renewals += 1
        while self._idle:
            self._clients.retire(self._idle.pop().close)

    async def _take(
        self, consumer: Consumer, extent: Extent, start: int, max_bytes: int, foreign: bool
    ) -> Fetched:
        records: list[Record] = []
        time_us = _broker_time_us if foreign else _own_time_us
        end, heard_at = start, time.monotonic()
        while end < extent.end and (max_bytes > 0 or not records):
            if messages := consumer.consume(STEP_RECORDS, 0):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > self._clients.address.timeout_s:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            for message in messages:
                offset = message.offset() or 0
                if (error := message.error()) is None:
                    payload = message.value() or b""
                    records.append(Record(offset, time_us(message), payload))
                    end, max_bytes = offset + 1, max_bytes - len(payload) - OVERHEAD_BYTES
                    if max_bytes <= 0:
                        break
                elif error.code() == KafkaError._PARTITION_EOF:
                    # Only this tells of a gap at the end, such as a transaction's marker.
                    return Fetched(extent.source, start, max(end, offset), records)
                else:
                    raise KafkaException(error)
            await (asyncio.sleep(0) if messages else nap(heard_at))
        return Fetched(extent.source, start, end, records)


def _broker_time_us(message: Message) -> int:
    """A producer may stamp a record with any number."""
    return min(max(message.timestamp()[1], 0) * 1000, LATEST_US - 1)


def _own_time_us(message: Message) -> int:
    match message.headers():
        case [(_, bytes(digits))] if digits.isdigit():
            return int(digits)
    return _broker_time_us(message)
