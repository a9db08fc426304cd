"""Creating, trimming and deleting topics, and finding what they hold."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from rillfold.concurrency import Batcher, logger
from rillfold.errors import Unavailable
from rillfold.logs.contract import RECORD_BYTES, Extent, name_source
from rillfold.logs.kafka.clients import Clients

type Found = list[Extent] | Unavailable
"""A topic's partitions, of which there are none if it does not exist."""

MESSAGE_BYTES = RECORD_BYTES + 64 * 1024
"""Leaves room for Kafka's own framing."""
REPLICAS = 3
PATIENCE_S = 0.1
"""How long a caller waits for news of a topic that could not be reached last time."""
SETTLING_S = 0.02
EARLIEST, LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]

_SETTINGS = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "max.message.bytes": str(MESSAGE_BYTES),
    "message.timestamp.type": "CreateTime",
    "unclean.leader.election.enable": "false",
}
_ABSENT = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


class Shape(NamedTuple):
    sources: list[bytes]
    """By partition."""
    led: bool
    """Whether every partition has a leader."""


class Topics:
    def __init__(self, clients: Clients) -> None:
        self._clients, self._timeout_s = clients, clients.address.timeout_s
        self._admin: AdminClient | None = None
        self._clusters: dict[str, str] = {}
        """By topic id. Another cluster may come to answer at the same address."""
        self.known: dict[str, list[Extent]] = {}
        """What each topic that exists held when it was last looked at."""
        self._failures: dict[str, Unavailable] = {}
        # Topics in trouble are asked about apart, so that their timeouts hold up no others.
        self._sound, self._troubled = Batcher(self._look), Batcher(self._look)

    async def look(self, names: Sequence[str]) -> list[Found]:
        """What the topics hold as of some moment during this call."""
        troubled = [name for name in names if name in self._failures]
        if troubled:
            await asyncio.wait([self._troubled(troubled)], timeout=PATIENCE_S)
        found: dict[str, Found] = {n: self._failures[n] for n in names if n in self._failures}
        if sound := [name for name in names if name not in found]:
            found |= await self._sound(sound)
        return [found[name] for name in names]

    async def extents(self, name: str) -> list[Extent]:
        [found] = await self.look([name])
        if isinstance(found, Unavailable):
            raise Unavailable(*found.args)
        return found

    async def shapes(self, names: Collection[str]) -> dict[str, Shape | Unavailable]:
        answers = await self._ask(AdminClient.describe_topics, TopicCollection(list(names)))
        lives = {str(got.topic_id) for got in answers.values() if not isinstance(got, KafkaError)}
        if new := lives - self._clusters.keys():
            cluster = (await self._ask(_describe_cluster))[""]
            if isinstance(cluster, KafkaError):
                return dict.fromkeys(names, self._clients.failure("be reached", cluster))
            self._clusters |= dict.fromkeys(new, cluster.cluster_id)
        return {name: self._shape(name, got) for name, got in answers.items()}

    async def offsets(
        self, places: Collection[tuple[str, int]], spec: Any
    ) -> dict[tuple[str, int], int | KafkaError]:
        """The end of a partition is that of its committed transactions."""
        if not places:
            return {}
        answers = await self._ask(
            AdminClient.list_offsets,
            {TopicPartition(*place): spec for place in places},
            isolation_level=IsolationLevel.READ_COMMITTED,
        )
        return {
            (at.topic, at.partition): got if isinstance(got, KafkaError) else got.offset
            for at, got in answers.items()
        }

    async def ensure(self, name: str, partitions: int) -> None:
        """Creates a topic unless it exists, and waits until it can be used."""
        if name in self.known or await self.extents(name):
            return
        # Counting brokers would miss one that is down. The controller counts those too.
        for replicas in range(REPLICAS, 0, -1):
            settings = _SETTINGS | {"min.insync.replicas": "2" if replicas == REPLICAS else "1"}
            topic = NewTopic(name, partitions, replicas, config=settings)
            error = (await self._ask(AdminClient.create_topics, [topic]))[name]
            if error is None or error.code() != KafkaError.INVALID_REPLICATION_FACTOR:
                break
        if error is not None and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise self._clients.failure(f"create the topic {name}", error)
        named = len(self._clients.address.brokers.split(","))
        if error is None and replicas < min(REPLICAS, named):
            logger.warning(
                "The topic %s has a replication factor of %d, since not all %d brokers had joined."
                " Raise it with kafka-reassign-partitions, and then its min.insync.replicas.",
                *(name, replicas, named),
            )
        await self._settle(name, exists=True)

    async def delete(self, name: str) -> None:
        error = (await self._ask(AdminClient.delete_topics, [name]))[name]
        if error is not None and error.code() not in _ABSENT:
            raise self._clients.failure(f"delete the topic {name}", error)
        await self._settle(name, exists=False)

    async def trim(self, name: str, partition: int, offset: int, time_ms: int) -> None:
        for extent in (await self.extents(name))[partition : partition + 1]:
            spec = OffsetSpec.for_timestamp(max(time_ms, 0))
            [kept] = (await self.offsets([(name, partition)], spec)).values()
            if isinstance(kept, KafkaError):
                raise self._clients.failure(f"trim the topic {name}", kept)
            if (bound := min(offset, extent.end if kept < 0 else kept)) > extent.start:
                before = [TopicPartition(name, partition, bound)]
                for error in (await self._ask(AdminClient.delete_records, before)).values():
                    if isinstance(error, KafkaError):
                        raise self._clients.failure(f"trim the topic {name}", error)
                self.known.pop(name, None)

    async def close(self) -> None:
        await self._sound.drain()
        await self._troubled.drain()
        self._admin = None

    async def _look(self, requests: list[list[str]]) -> list[dict[str, Found]]:
        shapes = await self.shapes({name for names in requests for name in names})
        places = [
            (name, partition)
            for name, shape in shapes.items()
            if isinstance(shape, Shape) and shape.led
            for partition in range(len(shape.sources))
        ]
        starts, ends = await asyncio.gather(
            self.offsets(places, EARLIEST), self.offsets(places, LATEST)
        )
        found: dict[str, Found] = {}
        for name, shape in shapes.items():
            found[name] = extents = self._extents(name, shape, starts, ends)
            self.known.pop(name, None)
            self._failures.pop(name, None)
            if isinstance(extents, Unavailable):
                self._failures[name] = extents
            elif extents:
                self.known[name] = extents
        return [{name: found[name] for name in names} for names in requests]

    def _extents(
        self,
        name: str,
        shape: Shape | Unavailable,
        starts: Mapping[tuple[str, int], int | KafkaError],
        ends: Mapping[tuple[str, int], int | KafkaError],
    ) -> Found:
        if isinstance(shape, Unavailable):
            return shape
        extents = []
        for partition, source in enumerate(shape.sources):
            start = starts.get((name, partition), "a partition has no leader")
            end = ends.get((name, partition), start)
            if not isinstance(start, int):
                return self._clients.failure(f"look at the topic {name}", start)
            if not isinstance(end, int):
                return self._clients.failure(f"look at the topic {name}", end)
            extents.append(Extent(partition, source, start, max(start, end)))
        return extents

    def _shape(self, name: str, described: Any) -> Shape | Unavailable:
        if isinstance(described, KafkaError):
            if described.code() in _ABSENT:
                return Shape([], True)
            return self._clients.failure(f"look at the topic {name}", described)
        life = str(described.topic_id)
        # Our own names are one store's and one region's, so such a topic in a new cluster is a
        # re-creation. A user's name may be in every region's cluster at once.
        ours = name.startswith(f"{self._clients.name}-")
        place = name if ours else f"{self._clusters[life]} {name}"
        leaders = [partition.leader for partition in described.partitions]
        return Shape(
            [name_source(place, life, partition) for partition in range(len(leaders))],
            all(leader is not None and leader.id >= 0 for leader in leaders),
        )

    async def _settle(self, name: str, *, exists: bool) -> None:
        """Waits for the brokers to hear of what the controller has done."""
        deadline = asyncio.get_running_loop().time() + self._timeout_s
        while asyncio.get_running_loop().time() < deadline:
            [found] = await self.look([name])
            if isinstance(found, list) and bool(found) == exists:
                return
            await asyncio.sleep(SETTLING_S)
        raise self._clients.failure(f"{'create' if exists else 'delete'} {name}", "timed out")

    async def _ask[Key](
        self, request: Callable[..., Mapping[Key, Future[Any]]], *arguments: Any, **options: Any
    ) -> dict[Key, Any]:
        """The result of each part of a request, or its `KafkaError`."""
        if self._admin is None:
            self._admin = self._clients.make(AdminClient, {})
        admin = self._admin
        asked = request(admin, *arguments, request_timeout=self._timeout_s, **options)
        results = await asyncio.gather(
            *map(asyncio.wrap_future, asked.values()), return_exceptions=True
        )
        answers = {}
        for key, result in zip(asked, results, strict=True):
            if isinstance(result, KafkaException):
                admin.poll(0)  # Brings in what went wrong with the connections.
                result = result.args[0]
                # A client sends these requests to one broker, and goes on waiting for it if that
                # has died. Negative codes are the client's own: no broker answered.
                if result.code() < 0 and admin is self._admin:
                    self._admin = None
            elif isinstance(result, BaseException):
                raise result
            answers[key] = result
        return answers


def _describe_cluster(admin: AdminClient, **options: Any) -> dict[str, Future[Any]]:
    return {"": admin.describe_cluster(**options)}
