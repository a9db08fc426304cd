"""Switches, cut-off and shedding."""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import rillfold
from rillfold import CutOff, Invalid, NotFound, Overloaded, SwitchedOff, Unavailable, limits
from rillfold.drill.processes import free_port
from rillfold.drill.proxy import FaultProxy
from rillfold.operations import all_operations, degrading, dependencies
from rillfold.operations.degrading import ALWAYS_ON
from rillfold.operations.dependencies import Dependency
from rillfold.operations.store import Job
from rillfold.operations.values import get_value
from rillfold.server.access import Access
from rillfold.server.app import Application
from rillfold.server.overload import CROWD
from tests.support.farm import client, eventually
from tests.support.server import Reply, Server
from tests.support.shared import ROOT


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(degrading, "TICK_S", 0.05)
    monkeypatch.setattr(degrading, "RECHECK_S", 0.05)
    monkeypatch.setattr(degrading, "DOUBT_TICKS", 1200)
    monkeypatch.setattr(degrading, "TRIAL_TICKS", 10**6)


async def outcome(call):
    """The type of a call's error, or "ok"."""
    try:
        await call
    except Unavailable as error:
        return type(error)
    return "ok"


async def comes_to(expected, call):
    async def check():
        return await outcome(call()) == expected

    await eventually(check)


async def test_every_operation_obeys_its_features_switch(adb):
    names = [feature.name for feature in (await adb.features.view()).features]
    assert {"feeds", "streams", "stats", "records", "flags", "roshi", "cold", "reactions"} <= set(
        names
    )
    for name in names:
        for position in ("off", "read-only", "on"):
            await adb.features.switch(name, position)
            refused = {op for op in all_operations() if op.gate(adb.backend.store).refusal}
            own = [op for op in all_operations() if op.feature == name]
            wanted = {"off": own, "read-only": [op for op in own if op.writes], "on": []}
            assert refused == set(wanted[position])
    for name in ALWAYS_ON:
        with pytest.raises(Invalid, match="no switch"):
            await adb.features.switch(name, "off")
    with pytest.raises(NotFound, match="Did you mean 'feeds'"):
        await adb.features.switch("feed", "off")
    with pytest.raises(Invalid, match="read-only"):
        await adb.features.switch("feeds", "readonly")


def test_a_switch_is_stored_and_its_refusals_are_not_retried(db, tmp_path):
    db.feeds.add("f", "1")
    db.features.switch("feeds", "read-only", note="Moving house")
    with rillfold.open(tmp_path / "store", retry_s=3600) as other:
        with pytest.raises(SwitchedOff, match="feeds to read-only: Moving house"):
            other.feeds.add("f", "2")
        assert [item.id for item in other.feeds.read("f").items] == ["1"]
        other.features.switch("feeds", "off")
        with pytest.raises(SwitchedOff):
            other.feeds.read("f")
        other.values.increment("carries on")
    assert [c.fields["switch"] for c in db.features.history("feeds").changes] == [
        "off",
        "read-only",
    ]


async def test_buffered_stats_and_background_jobs_wait_for_the_switch(adb, hurried):
    store, runs = adb.backend.store, []

    async def run(name):
        runs.append(name)

    await adb.features.switch("stats", "read-only")
    await adb.stats.count("visits")
    assert await outcome(adb.stats.flush()) is SwitchedOff
    for name in ("stats", "series"):
        store.start(Job("Testing", lambda name=name: run(name), 0.01, name))
    await eventually(lambda: runs.count("series") > 3)
    assert "stats" not in runs
    await adb.features.switch("stats", "on")
    await eventually(lambda: "stats" in runs)
    await adb.stats.flush()
    assert [row.value for row in (await adb.stats.query("visits", "count")).rows] == [1]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["refuse", "cut"])
async def test_a_lost_zone_cuts_nothing_off_and_a_lost_quorum_does_until_it_is_back(
    fault, start_farm, hurried, monkeypatch
):
    farm = start_farm(proxied=True)
    [[first], [second], _] = farm.proxies
    async with rillfold.open_async(farm.url(), retry_s=0) as db:
        degrader = db.backend.store.features
        getattr(first, fault)()
        for dependency in degrader._dependencies:
            assert await dependency.probe()
        await db.feeds.add("f", "1")

        monkeypatch.setattr(dependencies, "ROUND_NAPS", 1)
        getattr(second, fault)()
        stuck = asyncio.ensure_future(outcome(db.feeds.add("f", "2")))

        async def cut_off():
            return {f.name: f for f in (await db.features.view()).features if f.cut_off}

        [feeds] = (await eventually(cut_off)).values()
        assert (feeds.name, feeds.cut_off) == ("feeds", ["add_items"])
        with pytest.raises(CutOff, match="'store"):
            await db.feeds.add("f", "3")
        assert not await db.flags.enabled("still-answers")

        second.heal()
        await comes_to("ok", lambda: db.feeds.add("f", "4"))
        await stuck
        assert "3" not in [item.id for item in (await db.feeds.read("f")).items]


@pytest.mark.slow
async def test_keys_that_keep_failing_do_not_cut_off_the_others(start_farm, hurried):
    farm = start_farm((2,))
    async with rillfold.open_async(farm.url(), retry_s=0) as db:
        degrader, probes = db.backend.store.features, []
        for dependency in degrader._dependencies:

            async def counted(probe=dependency.probe):
                probes.append(await probe())
                return probes[-1]

            dependency.probe = counted
        farm.replicas[0][1].kill()
        found = {await outcome(db.values.get(str(n))): str(n) for n in range(20)}
        probes.clear()

        async def hammered():
            assert await outcome(db.values.get(found[Unavailable])) is Unavailable
            return len(probes) > 4 * dependencies.FAILED_ROUNDS

        await eventually(hammered)
        await db.values.get(found["ok"])


async def test_a_probe_that_answers_late_or_to_a_starved_process_is_no_failure(monkeypatch):
    monkeypatch.setattr(dependencies, "NAP_S", 0.001)
    answer = asyncio.Event()
    slow = Dependency("slow", [answer.wait], lambda *_: True)
    for _ in range(dependencies.FAILED_ROUNDS):
        assert slow.failure is None
        assert not await slow.probe()
    assert slow.failure
    answer.set()
    await eventually(lambda: slow.failure is None)

    async def starved():
        time.sleep(2 * dependencies.ROUND_NAPS * dependencies.NAP_S)
        for _ in range(5):
            await asyncio.sleep(0)

    assert await Dependency("starved", [starved], lambda *_: True).probe()


@pytest.mark.slow
async def test_a_cut_off_spares_what_works_and_ends_if_a_trial_succeeds(adb, hurried, monkeypatch):
    async def refused():
        raise Unavailable("Nobody home.")

    async def cut_off():
        return [name for f in (await adb.features.view()).features for name in f.cut_off]

    async def bad_requests():
        with pytest.raises(Invalid):
            await adb.feeds.read("f", cursor="nonsense")
        with pytest.raises(NotFound):
            await adb.streams.get("absent")
        return await cut_off()

    store = adb.backend.store
    store.features.depend_on(Dependency("it", [refused], lambda *_: True))
    with pytest.raises(Unavailable), get_value.gate(store):
        await refused()
    assert await eventually(bad_requests) == ["get_value"]
    with pytest.raises(CutOff, match="'it' is down: Nobody home"):
        await adb.backend.call_once(get_value, None)
    monkeypatch.setattr(degrading, "TRIAL_TICKS", 2)
    await adb.values.get("k")

    async def recovered():
        return not await cut_off()

    await eventually(recovered)


@pytest.mark.slow
async def test_cold_storage_is_cut_off_without_its_sites_and_the_rest_carries_on(
    tmp_path, hurried, monkeypatch
):
    sites = [tmp_path / name for name in "abc"]
    for site in sites:
        site.mkdir()
    monkeypatch.setenv("RILLFOLD_SITES", ",".join(map(str, sites)))
    async with rillfold.open_async(":memory:", retry_s=0, background=False) as db:
        await db.cold.put("blob", b"kept")
        for site in sites:
            site.rename(site.with_suffix(".away"))
            site.touch()
        await comes_to(CutOff, lambda: db.cold.describe("blob"))
        await db.feeds.add("f", "1")
        for site in sites:
            site.unlink()
            site.with_suffix(".away").rename(site)
        await comes_to("ok", lambda: db.cold.describe("blob"))


@pytest.mark.slow
async def test_a_full_store_loses_its_writes_and_keeps_its_reads(start_farm, hurried):
    farm = start_farm((1,))
    async with rillfold.open_async(farm.url(), retry_s=0) as db:
        await db.feeds.add("f", "1")
        with client(farm.replicas[0][0]) as redis:
            redis.config_set("maxmemory", 1)
            await comes_to(CutOff, lambda: db.feeds.add("f", "2"))
            assert len((await db.feeds.read("f")).items) == 1
            health = {each.name: each.up for each in (await db.features.view()).dependencies}
            assert health == {"store": True, "store-writes": False}
            redis.config_set("maxmemory", 0)
        await comes_to("ok", lambda: db.feeds.add("f", "2"))


@pytest.mark.slow
async def test_streams_are_cut_off_while_kafka_hangs_and_feeds_carry_on(
    kafka, shared_farm, tmp_path
):
    [broker] = kafka.nodes
    with (
        Server(tmp_path, "--log", f"{kafka.url()}?partitions=1", store=shared_farm.url()) as server,
        ThreadPoolExecutor() as threads,
    ):

        def send(key):
            headers = {"Idempotency-Key": key}
            return server.request("POST", "/v1/streams/outage/events?wait=true", [{}], headers)

        server.request("PUT", "/v1/streams/outage", {"metrics": {"n": {"aggregate": "count"}}})
        await eventually(lambda: send("before").status == 200)
        broker.freeze()
        try:
            threads.submit(send, "before")
            down = b'rillfold_dependency_up{dependency="log"} 0'
            await eventually(lambda: down in server.request("GET", "/metrics").body)
            await eventually(lambda: b"cut_off" in send("before").body)
            refused = send("before")
            refused = refused if b"cut_off" in refused.body else send("before")  # It was a trial.
            assert (refused.status, refused.headers["retry-after"]) == (503, "1")
            assert refused.json["error"]["code"] == "cut_off"
            assert "'log' is down" in refused.json["error"]["message"]
            item = [{"feed": "outage", "id": "1"}]
            assert server.request("POST", "/v1/feeds/items", item).status == 200
            assert server.request("GET", "/v1/streams/outage").status == 200
        finally:
            broker.thaw()
        await eventually(lambda: send("after").status == 200)
        assert server.request("GET", "/v1/streams/outage/metrics/n").json["rows"][0]["value"] == 2
        server.request("DELETE", "/v1/streams/outage")


@pytest.mark.slow
async def test_one_silent_broker_in_the_url_fails_no_probe(kafka):
    brokers = kafka.url().removeprefix("kafka://")
    with FaultProxy(int(brokers.rpartition(":")[2])) as silent:
        silent.cut()
        log = dependencies.of_log(f"kafka://{silent.address},{brokers}")
        await eventually(log.probe)
        await log.close()


async def ask(application, method, target, body=b""):
    path, _, query = target.encode().partition(b"?")
    scope, sent = {"method": method, "raw_path": path, "query_string": query, "headers": []}, []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    await application(scope, receive, send)
    return Reply(sent[0]["status"], sent[1]["body"], dict(sent[0]["headers"]))


async def test_a_crowd_that_has_waited_too_long_is_shed_but_not_the_operator(adb, monkeypatch):
    await adb.flags.set("f")
    application = Application(adb.backend.store, Access(None, None))
    read = ("GET", "/v1/feeds/items?feed=f")
    operator = [("GET", "/health"), ("GET", "/metrics"), ("POST", "/v1/flags/f/off")]
    operator.append(("PUT", "/v1/features/series", b'{"switch": "off"}'))
    monkeypatch.setattr(limits, "QUEUE_MS", -1)
    requests = [read] * (CROWD + 10) + operator
    replies = await asyncio.gather(*(ask(application, *request) for request in requests))
    assert [reply.status for reply in replies] == [200] * CROWD + [503] * 10 + [200] * 4
    assert replies[CROWD].json["error"]["code"] == Overloaded.code
    assert replies[CROWD].headers[b"retry-after"] == b"1"
    assert (await ask(application, *read)).status == 200
    monkeypatch.setattr(limits, "QUEUE_MS", 10**9)
    replies = await asyncio.gather(*(ask(application, *read) for _ in range(2 * CROWD)))
    assert {reply.status for reply in replies} == {200}


async def test_requests_that_pile_up_behind_a_slow_store_are_shed(start_farm, monkeypatch):
    farm = start_farm((1,), proxied=True)
    monkeypatch.setattr(limits, "RUNNING_REQUESTS", 5)
    async with rillfold.open_async(farm.url()) as db:
        application = Application(db.backend.store, Access(None, None))
        write = ("POST", "/v1/feeds/items", b'[{"feed": "f", "id": "1"}]')
        farm.proxies[0][0].mute()
        waiting = [asyncio.ensure_future(ask(application, *write)) for _ in range(5)]
        await asyncio.sleep(0)
        assert (await ask(application, *write)).json["error"]["code"] == Overloaded.code
        assert (await ask(application, "GET", "/v1/flags")).status == 200
        farm.proxies[0][0].heal()
        assert {reply.status for reply in await asyncio.gather(*waiting)} == {200}
        assert (await ask(application, *write)).status == 200


@pytest.mark.slow
async def test_a_server_shows_its_switches_and_has_every_metric_that_the_alerts_name(
    start_farm, tmp_path
):
    port, farm = free_port(), start_farm()
    with (
        Server(tmp_path, "--roshi-listen", f"127.0.0.1:{port}", store=farm.url()) as server,
        rillfold.open(server.url, retry_s=3600) as db,
    ):
        roshi = Server(tmp_path)
        roshi.port = port
        db.features.switch("roshi", "read-only")
        assert roshi.request("POST", "/", []).status == 503
        assert roshi.request("GET", "/", ["a2V5"]).status == 200
        db.features.switch("series", "off")
        with pytest.raises(SwitchedOff):
            db.series.list()
        (lost := farm.replicas[0][0]).kill()
        down = f'rillfold_replica_up{{address="{lost.address}"}} 0'
        await eventually(lambda: down in server.request("GET", "/metrics").body.decode())
        metrics = server.request("GET", "/metrics").body.decode()
    assert 'rillfold_feature_switch{feature="series",switch="off"} 1' in metrics
    assert 'rillfold_unavailable_total{code="switched_off",operation="list_series"} 1' in metrics
    declared = re.findall(r"^# TYPE (\w+) (\w+)", metrics, re.MULTILINE)
    known = {name + "_bucket" * (kind == "histogram") for name, kind in declared}
    named = set(re.findall(r"rillfold_\w+", (ROOT / "docs/operating.md").read_text()))
    assert len(named) > 10
    assert named <= known


@pytest.mark.slow
async def test_cassandra_answers_its_probes(cassandra):
    async with rillfold.open_async(cassandra.url()) as db:
        needs = db.backend.store.features._dependencies
        assert [dependency.name for dependency in needs] == ["store", "store-writes"]
        for dependency in needs:
            await eventually(dependency.probe)
