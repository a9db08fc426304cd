"""Brokers of a test's own: three of them, locked ones, and one that is down."""

import asyncio
import math
import time

import pytest

import rillfold
from rillfold.drill.jvm import PASSWORD, Keystore
from rillfold.drill.kafka import USER, Kafka
from rillfold.errors import Unavailable
from rillfold.logs.contract import Topic
from rillfold.logs.kafka import open_kafka_log
from tests.support.kafka import Operator, gauge, total, until
from tests.support.server import Server

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("java")]

COUNTING = {"metrics": {"n": {"aggregate": "count"}}}


def test_three_brokers_keep_three_replicas_and_answer_on_two(start_farm, tmp_path):
    quick = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 300}
    with (
        Kafka(tmp_path, 3, settings=quick) as kafka,
        Server(tmp_path, "--log", f"{kafka.url()}?timeout=3", store=start_farm().url()) as server,
        rillfold.open(server.url, retry_s=120) as db,
    ):
        operator = Operator(kafka)
        db.streams.define("before", COUNTING)
        for _ in range(10):
            db.streams.send("before", [{}])

        kafka.nodes[0].kill()
        for _ in range(10):
            db.streams.send("before", [{}])
        db.streams.define("during", COUNTING)  # A broker that is down still gets its replicas.
        db.streams.send("during", [{}])
        until(lambda: (total(db, "before"), total(db, "during")) == (20, 1))
        topics = operator.topics("rillfold-")
        assert len(topics) == 2
        for name, topic in topics.items():
            assert [sorted(p.replicas) for p in topic.partitions.values()] == [[0, 1, 2]] * 3
            assert operator.config(name)["min.insync.replicas"] == "2"

        kafka.nodes[1].kill()
        headers = {"Content-Type": "application/x-ndjson", "Idempotency-Key": "last"}
        assert server.request("POST", "/v1/streams/before/events", b"{}", headers).status == 503
        kafka.nodes[2].kill()
        answer = db.stats.query("before", "n")
        assert (answer.rows[0].value, answer.lag) == (20, None)
        until(lambda: math.isnan(gauge(server, "rillfold_lag_records", "before")))
        db.feeds.add("user:ann", "post")

        for node in [node.start() for node in kafka.nodes[1:]]:
            node.wait_ready()
        db.streams.send("before", [{}], idempotency_key="last")
        until(lambda: total(db, "before") == 21 and db.stats.query("before", "n").lag == 0)
        assert total(db, "before") == 21


async def round_trip(url):
    log, topic = open_kafka_log(url, "locked"), Topic("t", 1)
    try:
        await log.append(topic, time.time_ns() // 1000, [(0, url.encode())])
        return (await log.read(topic, 0, 0, 2**20)).records[-1].payload.decode()
    finally:
        await log.close()


async def test_sasl_and_tls(tmp_path):
    stranger = Keystore(tmp_path / "stranger", ["127.0.0.1"])
    with Kafka(tmp_path, sasl=True, tls=True) as kafka:
        for choice in ("", "&sasl=scram-sha-256", "&sasl=plain"):
            url = f"{kafka.url()}&timeout=60{choice}"
            assert await round_trip(url) == url

        refused = {
            f"kafka://{USER}:not-{PASSWORD}@{kafka.bootstrap}?ca={kafka.ca_file}": "uthentication",
            f"kafka://{USER}:{PASSWORD}@{kafka.bootstrap}?ca={stranger.ca_file}": "verif",
            kafka.url().replace("127.0.0.1", "localhost"): "verif",
        }

        async def is_refused(url, cause):
            with pytest.raises(Unavailable, match=cause) as caught:
                await round_trip(f"{url}&timeout=4")
            assert PASSWORD not in str(caught.value)

        await asyncio.gather(*(is_refused(*case) for case in refused.items()))
