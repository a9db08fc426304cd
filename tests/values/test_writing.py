"""Retries, actors, sizes and limits."""

import asyncio
import json
import os
import uuid
from contextlib import suppress
from random import Random

import pytest

import rillfold
from rillfold import Conflict, Invalid, TooLarge, Unavailable, limits
from rillfold.algebra.crdts import ORSet, PNCounter
from rillfold.engines.purge import pages
from rillfold.operations import values as ops
from rillfold.values import cells, writer
from tests.support.server import run


async def stored(db, *spaces):
    """Every cell, deletes included."""
    rows = db.backend.store.engine.rows
    found = []
    for space in spaces:
        async for page in pages(lambda cursor, space=space: rows.scan(space, cursor)):
            found += page
    return found


async def actors(db, key):
    return len((await db.values.fetch(key, PNCounter)).document().tallies)


@pytest.mark.slow
async def test_a_hot_key_stays_small():
    async with rillfold.open_async(":memory:") as db:

        async def keyed(numbers):
            for number in numbers:
                request = ops.ChangeRequest("increment", ops.Target("hot"), str(number))
                await db.backend.call(ops.change_value, request)

        for _ in range(1500):
            await db.values.increment("hot")
        await asyncio.gather(*(keyed(range(start, 1500, 50)) for start in range(50)))
        assert await db.values.get("hot") == 3000
        assert await actors(db, "hot") <= 1 + writer.ACTORS
        kept = await stored(db, cells.HEADS, cells.DELTAS)
        assert len(kept) < 4 * (cells.COMPACT_CELLS + writer.ACTORS)
        assert sum(len(cell[3]) for cell in kept) < 12_000


@pytest.mark.slow
async def test_lost_answers_count_once(adb, monkeypatch):
    attempt, random = adb.backend._attempt, Random(0)

    async def forgetful(operation, request):
        reply = await attempt(operation, request)
        if random.random() < 0.3:
            raise Unavailable("The answer was lost.")
        return reply

    monkeypatch.setattr("rillfold.api.backend.FIRST_PAUSE_S", 0.0001)
    monkeypatch.setattr(adb.backend, "_attempt", forgetful)
    for _ in range(40):
        await adb.values.increment("k")
    assert (await adb.values.get("k"), await actors(adb, "k")) == (40, 1)


async def test_a_write_that_was_given_up_on_and_lands_late_swallows_no_other(adb, monkeypatch):
    attempt, held = adb.backend._attempt, []

    async def holding(operation, request):
        if operation is ops.merge_value and not held:
            held.append(request)
            raise Unavailable("No answer in time.")
        return await attempt(operation, request)

    monkeypatch.setattr(adb.backend, "_attempt", holding)
    monkeypatch.setattr(adb.backend, "_retry_s", 0)
    with suppress(Unavailable):
        await adb.values.increment("k", 10)
    await adb.values.increment("k", 1)
    await attempt(ops.merge_value, *held)
    assert await adb.values.get("k") == 11


async def test_an_actor_is_retired_when_the_store_has_gone_back_in_time(adb):
    await adb.values.increment("k", 5)
    elsewhere = await adb.values.fetch("k", PNCounter)
    rows = adb.backend.store.engine.rows
    await rows.drop(cells.DELTAS, [cell[0] for cell in await stored(adb, cells.DELTAS)])
    await adb.values.increment("k", 1)
    await adb.values.merge("k", elsewhere)
    assert await adb.values.get("k") == 6


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_counts_under_its_own_actor(db):
    db.values.increment("k")
    child = os.fork()
    try:
        for _ in range(20):
            db.values.increment("k")
    finally:
        if not child:
            os._exit(0)
    os.waitpid(child, 0)
    assert db.values.get("k") == 41
    assert len(db.values.fetch("k", PNCounter).document().tallies) == 2


async def test_one_callers_fault_does_not_fail_those_batched_with_it(adb):
    await adb.values.remove("k", "gone", type="2p-set")
    calls = [adb.values.add("k", element, type="2p-set") for element in ("a", "gone", "b")]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [type(None), Conflict, type(None)]
    assert await adb.values.get("k") == ["a", "b"]


def test_a_full_value_takes_retries_and_removes_but_nothing_more(db, monkeypatch):
    monkeypatch.setattr(limits, "VALUE_BYTES", 1000)
    (full := ORSet()).add("a" * 400, "b" * 400)
    db.values.merge("k", full)
    db.values.increment("other")
    with pytest.raises(TooLarge, match="several keys"):
        db.values.add("k", "c" * 400)
    (more := ORSet()).add("c" * 400)
    with pytest.raises(TooLarge, match="several keys"):
        db.values.merge("k", more)
    db.values.increment("other")
    assert len(db.values.fetch("other", PNCounter).document().tallies) == 1
    db.values.merge("k", full)
    db.values.remove("k", "a" * 400)
    db.values.add("k", "d" * 400)
    assert db.values.get("k") == ["b" * 400, "d" * 400]


@pytest.mark.slow
def test_a_backup_merges_into_a_store_that_has_the_same_key(db, tmp_path):
    with rillfold.open(":memory:") as source:
        for _ in range(2 * cells.COMPACT_CELLS + 3):
            source.values.increment("k", 1)
            db.values.increment("k", 100)
        source.backup(tmp_path / "backup")
    db.restore(tmp_path / "backup")
    assert db.values.get("k") == 101 * (2 * cells.COMPACT_CELLS + 3)


def test_bad_calls_name_their_fault_and_write_nothing(db):
    for call, complaint in [
        (lambda v: v.increment("", 1), "key must be"),
        (lambda v: v.increment("k", "1"), "whole numbers"),
        (lambda v: v.increment("k", type="set"), "counter, g-counter"),
        (lambda v: v.increment("k", type="countre"), "Did you mean 'counter'"),
        (lambda v: v.increment("k", path=7), "path"),
        (lambda v: v.add("k", 7), "must be a string"),
        (lambda v: v.add("k", "x", path="p", type="g-set"), "can be emptied"),
        (lambda v: v.set("k", object()), "cannot be written as JSON"),
        (lambda v: v.set("k", 1, type="map"), "has no 'set'"),
        (lambda v: v.set("k", 1, type="mv-register", time=5), "takes a time"),
        (lambda v: v.fetch("k", "set"), "class"),
        (lambda v: v.merge("k", {"a"}), "Only the types"),
    ]:
        with pytest.raises(Invalid, match=complaint):
            call(db.values)
    assert db.values.get("k") is None


def test_bare_http(server):
    key = uuid.uuid4().hex

    def post(action, once=None, **body):
        headers = {"Idempotency-Key": once} if once else {}
        return server.request("POST", f"/v1/values/{action}", {"key": key, **body}, headers).status

    assert [post("increment"), post("increment", "a", value=10)] == [200, 200]
    assert [post("increment", "a", value=10), post("increment", "b", value=100)] == [200, 200]
    found = server.request("GET", f"/v1/values?key={key}").json
    assert found == {"key": key, "type": "counter", "value": 111}

    post("add", value=["x", "y"])
    post("remove", "c", value="x")
    post("add", value="x")
    post("remove", "c", value="x")
    assert server.request("GET", f"/v1/values?key={key}&type=set").json["value"] == ["x", "y"]

    state = server.request("GET", f"/v1/values/state?key={key}&type=counter").json
    assert server.request("POST", f"/v1/values/merge?key={key}2", state).status == 200
    state["type"] = "set"
    assert server.request("POST", f"/v1/values/merge?key={key}2", state).status == 400
    assert server.request("GET", f"/v1/values?key={key}2").json["value"] == 111
    assert {post("explode"), post("clear"), post("enable", value=1), post("add", vaule=1)} == {400}


@pytest.mark.slow
def test_the_command(tmp_path):
    store = ["--store", tmp_path]
    assert run("value", "likes", "--increment", 1200, *store).stdout == "1,200\n"
    run("value", "ann", "--path", "tags", "--add", "b", "--add", "a", *store)
    assert json.loads(run("value", "ann", "--json", *store).stdout)["value"] == {"tags": ["a", "b"]}
    assert "double quotes" in run("value", "k", "--set", "word", *store, check=False).stderr
