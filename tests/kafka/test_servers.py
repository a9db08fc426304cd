"""Servers on a farm and a real broker: sharing partitions, and what outages do."""

import math
import time
from contextlib import ExitStack

import pytest

import rillfold
from rillfold.streams import sweeper
from tests.support.kafka import gauge, total, until
from tests.support.server import Server

pytestmark = pytest.mark.slow

COUNTING = {"metrics": {"n": {"aggregate": "count"}}}


def test_partitions_move_when_servers_come_freeze_and_go(
    start_farm, url, operator, prefix, tmp_path
):
    store, topic = start_farm().url(), operator.create(4)
    sent = 0

    def every_partition_is_folded():
        nonlocal sent
        for partition in range(4):
            operator.produce(topic, [{}] * 25, partition)
        sent += 100
        until(lambda: db.stats.query("s", "n").lag == 0)
        assert total(db, "s") == sent

    def server():
        log = f"{url}&session_timeout=2"
        return running.enter_context(Server(tmp_path, "--log", log, store=store))

    with ExitStack() as running:
        db = running.enter_context(rillfold.open(store, log=url, background=False))
        db.streams.define("s", {"source": topic, **COUNTING})
        assert operator.members(prefix) == []  # Only those that fold in the background join.
        first = server()
        until(lambda: operator.members(prefix) == [4])
        every_partition_is_folded()

        second = server()  # Two are revoked.
        until(lambda: operator.members(prefix) == [2, 2])
        every_partition_is_folded()

        first.freeze()  # Two are lost.
        every_partition_is_folded()
        until(lambda: operator.members(prefix) == [4])
        first.thaw()
        every_partition_is_folded()
        until(lambda: operator.members(prefix) == [2, 2])

        assert second.stop() == 0
        until(lambda: operator.members(prefix) == [4])
        every_partition_is_folded()


def test_folding_pauses_while_the_engine_is_out(start_farm, url, operator, prefix, tmp_path):
    farm, topic = start_farm(proxied=True), operator.create()
    proxies = [proxy for replica in farm.proxies for proxy in replica]
    with (
        Server(tmp_path, "--log", f"{url}&session_timeout=1", store=farm.url()) as server,
        rillfold.open(server.url) as db,
    ):
        db.streams.define("s", {"source": topic, **COUNTING})
        operator.produce(topic, [{}] * 10)
        until(lambda: total(db, "s") == 10 and operator.members(prefix) == [1])

        for proxy in proxies:
            proxy.refuse()
        operator.produce(topic, [{}] * 10)
        assert server.request("GET", "/v1/streams/s/metrics/n").status == 503
        until(lambda: math.isnan(gauge(server, "rillfold_lag_records", "s")))
        until(lambda: operator.members(prefix) == [])  # So that a server that can, takes over.

        for proxy in proxies:
            proxy.heal()
        until(lambda: gauge(server, "rillfold_lag_records", "s") == 0)
        assert total(db, "s") == 20
        until(lambda: operator.members(prefix) == [1])


def test_lag_is_in_the_metrics_and_in_replies(start_farm, url, operator, prefix, tmp_path):
    store, topic = start_farm().url(), operator.create(2)
    with (
        Server(tmp_path, "--log", f"{url}&session_timeout=60", store=store) as server,
        Server(tmp_path, "--log", f"{url}&session_timeout=60", store=store) as other,
        rillfold.open(server.url) as db,
    ):
        db.streams.define("s", {"source": topic, **COUNTING})
        until(lambda: operator.members(prefix) == [1, 1])
        time.sleep(1)  # Nothing shows when a server has heard what the broker has decided.
        other.freeze()
        operator.produce(topic, [{}] * 7, 0)
        operator.produce(topic, [{}] * 7, 1)
        until(lambda: total(db, "s") == 7)
        until(lambda: gauge(server, "rillfold_lag_records", "s") == 7)
        assert server.request("GET", "/v1/streams/s/metrics/n").json["lag"] == 7

        db.streams.wait("s")  # Waiting does not depend on the partition's owner.
        assert (total(db, "s"), db.stats.query("s", "n").lag) == (14, 0)


def test_stores_that_share_a_broker_share_no_topic(start_farm, url, operator, prefix, monkeypatch):
    with (
        rillfold.open(start_farm().url(), log=url, background=False) as one,
        rillfold.open(start_farm().url(), log=f"{url}&partitions=3", background=False) as two,
    ):
        for count, db in enumerate((one, two), 1):
            db.streams.define("s", COUNTING)
            db.streams.send("s", [{}] * count)
        assert one.stats.query("s", "n").lag == 1
        one.streams.wait("s")
        two.streams.wait("s")
        assert (total(one, "s"), total(two, "s")) == (1, 2)
        for name, topic in operator.topics(prefix).items():
            config = operator.config(name)
            assert (config["retention.ms"], config["retention.bytes"]) == ("-1", "-1")
            assert len(topic.partitions) == 3

        monkeypatch.setattr(sweeper, "GRACE_US", 0)
        one.streams.drop("s")
        one.streams.sweep()
        one.streams.sweep()
        assert len(operator.topics(prefix)) == 1


def test_our_own_topic_comes_back_if_it_is_deleted(start_farm, kafka, operator, prefix):
    log = f"{kafka.url()}?prefix={prefix}&timeout=2"
    with rillfold.open(start_farm().url(), log=log, background=False, retry_s=60) as db:
        db.streams.define("s", COUNTING)
        for number in range(6):
            db.streams.send("s", [{}], idempotency_key=str(number), wait=True)
        db.streams.send("s", [{}] * 100)
        [name] = operator.topics(prefix)
        operator.delete(name)

        for number in range(9):
            db.streams.send("s", [{}], idempotency_key=str(number))
        db.streams.wait("s")
        answer = db.stats.query("s", "n")
        assert answer.rows[0].value == 9
        assert answer.complete_from is not None
        assert operator.config(name)["retention.ms"] == "-1"
