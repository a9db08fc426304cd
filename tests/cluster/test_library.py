"""`Cluster` as its users see it, over real sockets."""

import asyncio
import logging
from collections import Counter
from random import Random

import pytest

from rillfold import limits
from rillfold.cluster import Cluster, Gap, HashRing, Message, Timing
from rillfold.errors import Invalid, NotFound, TooLarge
from tests.support.cluster import members, until


async def forever():
    await asyncio.Event().wait()


def with_job(_):
    return {"singletons": {"job": forever}}


async def take(subscription, count):
    """The next messages, without gaps."""
    found = []
    async with asyncio.timeout(30):
        while len(found) < count:
            found += [event for event in await subscription.receive() if type(event) is Message]
    return found


async def test_a_cluster_of_one_has_the_same_interface_and_no_timer():
    async with Cluster(singletons={"job": forever}) as cluster:
        assert cluster.running == {"job"}
        assert cluster.view().singletons == {"job": "local"}
        assert cluster.route("key").id == cluster.id
        subscription = await cluster.pubsub.subscribe(["t"])
        cluster.pubsub.publish("t", b"x")
        assert cluster.pubsub.complete
        await asyncio.sleep(0)
        assert not asyncio.get_running_loop()._scheduled
        with pytest.raises(Invalid, match="cluster of one"):
            cluster.down("local")
    assert not cluster.running
    assert [event async for event in subscription] == [Message("t", b"x")]


async def test_members_share_one_view():
    async with members(
        3, lambda i: with_job(i) | {"zone": f"z{i}", "info": {"i": str(i)}}
    ) as nodes:
        for node in nodes:
            view = node.view()
            assert {m.address: (m.zone, m.info, m.status) for m in view.members} == {
                each.address: (f"z{i}", {"i": str(i)}, "up") for i, each in enumerate(nodes)
            }
            assert view.leader == view.members[0].address
            assert view.singletons == {"job": nodes[0].address}
        assert [node.running for node in nodes] == [{"job"}, set(), set()]
        with pytest.raises(NotFound, match="Did you mean"):
            nodes[0].leave(nodes[1].address + "0")


async def test_a_crash_moves_the_singleton_and_its_keys_and_tells_the_watchers():
    async with members(3, with_job) as (first, second, third):
        keys = [f"key{number}" for number in range(200)]
        before = {key: second.route(key).address for key in keys}
        assert before == {key: third.route(key).address for key in keys}
        subscription = await third.pubsub.subscribe(["t"])
        await first.close(leave=False)

        await asyncio.wait_for(second.terminated(first.id), 30)
        await until(lambda: second.running)
        moved = {before[key] for key in keys if second.route(key).address != before[key]}
        assert moved == {first.address}
        assert await asyncio.wait_for(anext(subscription), 30) == Gap("lost")
        async with asyncio.timeout(30):
            async for view in third.changes():
                if len(view.members) == 2:
                    break
        assert third.pubsub.complete


async def test_a_singleton_runs_only_where_it_is_offered():
    async with members(2, lambda index: with_job(index) if index else {}) as nodes:
        assert [node.running for node in nodes] == [set(), {"job"}]


async def test_the_two_oldest_leave_during_a_slow_job_and_no_runs_overlap():
    """https://github.com/akka/akka-core/pull/27488"""
    log = []

    def options(index):
        async def job():
            log.append(("start", index))
            try:
                await forever()
            finally:
                await asyncio.sleep(0.3)
                log.append(("stop", index))

        return {"singletons": {"job": job}}

    async with members(4, options) as nodes:
        await asyncio.gather(nodes[0].close(), nodes[1].close())
        await until(lambda: len(log) >= 3)
        assert log == [("start", 0), ("stop", 0), ("start", 2)]


async def test_a_failed_singleton_is_restarted_and_one_that_ignores_cancellation_stops(monkeypatch):
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(min(seconds, 0.005)))
    runs = []

    async def job():
        runs.append(None)
        if len(runs) == 1:
            raise OSError("first run")
        try:
            await forever()
        except asyncio.CancelledError:
            return

    async with Cluster(singletons={"job": job}) as cluster:
        await until(lambda: len(runs) == 2)
    assert not cluster.running
    assert len(runs) == 2


async def test_a_member_told_to_leave_goes_and_a_downed_one_comes_back():
    async with members(3) as (first, second, third):
        first.leave(second.address)
        await asyncio.wait_for(second.left(), 30)
        old_id = third.id
        watches = [asyncio.create_task(third.terminated(each)) for each in (old_id, first.id)]
        first.down(third.address)
        await until(
            lambda: (
                third.id != old_id
                and {(m.id, m.status) for m in first.members}
                == {(first.id, "up"), (third.id, "up")}
            )
        )
        await asyncio.wait_for(watches[0], 30)
        assert watches[1].cancel()
        with pytest.raises(Invalid, match="id"):
            await first.terminated(third.address)


async def test_every_acknowledged_subscription_receives_under_churn():
    """https://github.com/akka/akka-core/issues/19017"""
    async with members(3) as nodes:

        async def churn(number):
            random = Random(number)
            for turn in range(15):
                reader, writer = random.sample(nodes, 2)
                with await reader.pubsub.subscribe([topic := random.choice("ab")]) as subscription:
                    writer.pubsub.publish(topic, token := f"{number} {turn}".encode())
                    async for event in subscription:
                        if event == Message(topic, token):
                            break

        await asyncio.wait_for(asyncio.gather(*map(churn, range(6))), 30)
        await until(lambda: all(node.pubsub.idle for node in nodes))


async def test_many_topics_and_large_messages_cross_in_order():
    async with members(2) as (reader, writer):
        topics = [f"feed:é{number:060}" for number in range(5000)]
        subscription = await reader.pubsub.subscribe(topics)
        sent = [Message(topic, b"x") for topic in topics]
        sent += [Message(topics[0], bytes([n]) * limits.MESSAGE_BYTES) for n in range(6)]
        for message in sent:
            writer.pubsub.publish(*message)
        assert await take(subscription, len(sent)) == sent

        subscription.remove(topics[1:])
        await subscription.add(["new"])
        assert [writer.pubsub.wanted(t) for t in ("new", *topics[:2])] == [True, True, False]


@pytest.mark.parametrize("bound", [{"queue_messages": 3}, {"queue_bytes": 3}])
async def test_a_slow_subscriber_gets_a_gap_and_holds_nobody_up(bound):
    async with Cluster() as cluster:
        slow = await cluster.pubsub.subscribe(["t"], **bound)
        quick = await cluster.pubsub.subscribe(["t"])
        for number in range(4):
            cluster.pubsub.publish("t", bytes([number]))
        assert await slow.receive() == [Gap("overflow"), Message("t", b"\x03")]
        assert len(await quick.receive()) == 4


async def test_bad_topics_and_messages_are_refused_and_leave_nothing_behind(monkeypatch):
    pubsub = Cluster().pubsub
    with pytest.raises(TooLarge):
        pubsub.publish("t", bytes(limits.MESSAGE_BYTES + 1))
    with pytest.raises(Invalid, match="bytes, not str"):
        pubsub.publish("t", "text")
    for topic in ("x" * (limits.TOPIC_BYTES + 1), "\ud800", b"bytes"):
        with pytest.raises(Invalid, match="A topic"):
            pubsub.publish(topic, b"")
        with pytest.raises(Invalid, match="A topic"):
            await pubsub.subscribe(["fine", topic])
    monkeypatch.setattr("rillfold.cluster.pubsub.SUBSCRIBED_BYTES", 5)
    with pytest.raises(TooLarge):
        await pubsub.subscribe(["abc", "def"])
    assert pubsub.idle


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"listen": "7302"}, "HOST:PORT"),
        ({"listen": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"join": ["127.0.0.1:7302"]}, "address of its own"),
        ({"listen": "127.0.0.1:0", "join": ["127.0.0.1:0"]}, "needs a port"),
        ({"listen": "0.0.0.0:0"}, "needs a cluster secret"),
        ({"listen": "0.0.0.0:0", "secret": "s"}, "advertise"),
        ({"downing": "all"}, "keep-majority or manual"),
        ({"info": {"port": 80}}, "are text"),
        ({"zone": "z" * 2000}, "at most"),
    ],
)
async def test_bad_options_are_refused_before_anything_is_bound(options, complaint, monkeypatch):
    monkeypatch.delattr(asyncio, "start_server")
    with pytest.raises(Invalid, match=complaint):
        await Cluster(**options).start()


def test_bad_timing_is_refused():
    for options in ({"tick_s": 0}, {"tick_s": 5}, {"down_after_s": float("nan")}):
        with pytest.raises(Invalid):
            Timing(**options)


async def test_a_taken_port_is_named():
    async with members(1) as (first,):
        with pytest.raises(Invalid, match=first.address):
            await Cluster(first.address).start()


async def test_a_member_with_another_secret_stays_out_and_both_say_why(caplog):
    caplog.set_level(logging.WARNING)
    async with (
        members(1, lambda _: {"secret": "right-secret"}) as (first,),
        Cluster("127.0.0.1:0", join=[first.address], secret="wrong-secret") as other,
    ):
        await until(lambda: "different cluster secret" in caplog.text and "lacks" in caplog.text)
        assert len(first.members) == len(other.members) == 1
        assert not other.pubsub.complete
    assert "-secret" not in caplog.text


def test_the_ring_is_balanced_and_a_new_node_takes_keys_only_for_itself():
    nodes, keys = [f"node{n}" for n in range(5)], [f"key{n}" for n in range(5000)]
    ring, grown = HashRing(nodes), HashRing([*nodes, "new"])
    owners = {key: next(ring.walk(key)) for key in keys}
    assert all(750 < share < 1250 for share in Counter(owners.values()).values())
    assert all(next(grown.walk(key)) in (owners[key], "new") for key in keys)
    assert sorted(ring.walk("key")) == nodes
    assert not list(HashRing([]).walk("key"))
