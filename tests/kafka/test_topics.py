"""What a log makes of the cluster behind its address."""

import asyncio
from concurrent.futures import Future
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from rillfold.errors import Unavailable
from rillfold.logs.contract import Topic, is_other_life
from rillfold.logs.kafka import open_kafka_log, topics, writer
from rillfold.times import MINUTE, now_us

pytestmark = pytest.mark.slow


@asynccontextmanager
async def opened(url, deployment):
    log = open_kafka_log(url, deployment)
    try:
        yield log
    finally:
        await log.close()


@pytest.mark.parametrize("foreign", [False, True])
async def test_old_and_new_processes_agree_on_a_replaced_cluster(
    url, operator, prefix, monkeypatch, foreign
):
    """If they named its partitions differently, each would count the same events."""
    topic = Topic(f"{prefix}-t", 1, foreign=foreign)

    async def source(log):
        [[extent]] = await log.extents([topic])
        return extent.source

    async with opened(url, "d") as old, opened(url, "d") as new:
        name = operator.create(name=old.name_of(topic))
        before = await source(old)

        operator.delete(name)
        operator.create(name=name)
        other = Future()
        other.set_result(SimpleNamespace(cluster_id="another"))
        monkeypatch.setattr(topics, "_describe_cluster", lambda *_, **__: {"": other})
        after = await source(old)
        assert before != after == await source(new)
        assert is_other_life(after, [before]) is not foreign


async def test_a_topic_with_fewer_replicas_than_the_named_brokers_is_reported(
    kafka, prefix, caplog
):
    for named in (1, 2):
        brokers = ",".join([kafka.bootstrap] * named)
        url = f"kafka://{brokers}?prefix={prefix}&timeout=20"
        async with opened(url, str(named)) as log:
            await log.append(Topic("t", 1), now_us(), [(0, b"")])
        assert ("replication factor of 1" in caplog.text) == (named == 2)


async def test_a_clock_that_kafka_refuses_is_named(url):
    """Since Kafka 4, a record may be no more than an hour ahead."""
    async with opened(url, "d") as log:
        await log.append(Topic("t", 1), now_us() + 50 * MINUTE, [(0, b"")])
        with pytest.raises(Unavailable, match="this machine's clock"):
            await log.append(Topic("t", 1), now_us() + 70 * MINUTE, [(0, b"")])


async def test_a_fatal_error_of_the_producer_fails_its_appends(url, monkeypatch):
    class Doomed(Producer):
        """Does as the client does after a fatal error: raises it once, and purges its queue."""

        doomed = False

        def poll(self, timeout):
            if self.doomed:
                return super().poll(timeout)
            self.doomed = True
            self.purge(blocking=False)
            raise KafkaException(KafkaError(KafkaError.CLUSTER_AUTHORIZATION_FAILED, "denied"))

    async with asyncio.timeout(60), opened(url, "d") as log:
        with monkeypatch.context() as patch:
            # It lingers so that the record is still there to purge.
            patch.setattr(writer, "Producer", lambda asked: Doomed(asked | {"linger.ms": 10_000}))
            with pytest.raises(Unavailable, match="denied"):
                await log.append(Topic("t", 1), now_us(), [(0, b"")])
        await log.append(Topic("t", 1), now_us(), [(0, b"")])
