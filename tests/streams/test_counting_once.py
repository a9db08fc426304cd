"""The rules that make a fold safe to repeat, each against the failure that it prevents."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress

import numpy as np
import pytest

import rillfold
from rillfold.stats import fold
from rillfold.stats.layout import SPACE
from rillfold.streams import folder
from tests.support.stores import Crash, before_each_call

DEFINITION = {
    "time": "t",
    "metrics": {"m": {"aggregate": "sum", "field": "n", "by": ["tag"]}},
    "feeds": [{"feed": "all", "id": "{id}"}],
}


async def total(db):
    return sum(row.value for row in (await db.stats.query("s", "m")).rows)


async def crashing_folders_keep_the_totals(tmp_path, monkeypatch, seed):
    """Three folders race, stall and die between any two engine calls, on runs of random length."""
    rng, expected = random.Random(seed), Counter()
    definition = {**DEFINITION, "id": "{id}"} if seed % 2 else DEFINITION

    async def misbehave(*_):
        monkeypatch.setattr(folder, "FETCH_BYTES", rng.choice([1, 300, 10**6]))
        await asyncio.sleep(rng.choice([0, 0, 0.001, 0.004]))
        if rng.random() < 0.08:
            raise Crash

    async def keep_folding(db):
        for _ in range(3):
            with suppress(Crash):
                await db.streams.wait("s")

    async with AsyncExitStack() as stack:
        writer, *folders = [
            await stack.enter_async_context(rillfold.open_async(tmp_path, background=False))
            for _ in range(4)
        ]
        await writer.streams.define("s", definition)
        for db in folders:
            before_each_call(monkeypatch, db.backend.store.engine, misbehave)
        sent, tasks = [], []
        for n in range(25):
            ids = range(5 * n, 5 * n + rng.randint(1, 5))
            events = [{"id": id, "t": id % 3 * 3600, "tag": id % 4, "n": id + 1} for id in ids]
            sent.append((events, None if seed % 2 else str(n)))
            for event in events:
                expected[event["t"], str(event["tag"])] += event["n"]
            for events, key in (sent[-1], rng.choice(sent)):
                await writer.streams.send("s", events, idempotency_key=key)
            tasks.append(asyncio.create_task(keep_folding(rng.choice(folders))))
            await asyncio.sleep(0.003)
        await asyncio.gather(*tasks)
        rows = (await writer.stats.query("s", "m", every="hour", by=["tag"])).rows
        items = (await writer.feeds.read("all", 1000)).items
        assert sorted(int(item.id) for item in items) == [e["id"] for s, _ in sent for e in s]
        return {(row.time.timestamp(), row.tags["tag"]): row.value for row in rows} == expected


@pytest.mark.parametrize("seed", range(4))
async def test_crashes_replays_and_racing_folders_count_once(tmp_path, monkeypatch, seed):
    assert await crashing_folders_keep_the_totals(tmp_path, monkeypatch, seed)


async def test_without_the_position_check_they_count_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(fold, "unseen", lambda offsets, _: np.ones(len(offsets), bool))
    attempts = (
        crashing_folders_keep_the_totals(tmp_path / str(n), monkeypatch, n) for n in range(9)
    )
    for attempt in attempts:
        if not await attempt:
            return
    pytest.fail("The broken fold went unnoticed.")


async def test_a_replay_writes_cells_back_and_saves_progress_last(adb, monkeypatch):
    await adb.streams.define("s", {"metrics": {"m": {"aggregate": "sum", "field": "n"}}})
    await adb.streams.send("s", [{"n": 5}])
    writes = []

    async def die_before_progress(kind, method, space):
        if (kind, method) == ("rows", "write"):
            writes.append(space)
            if space == "streams":
                raise Crash

    with monkeypatch.context() as patch:
        before_each_call(patch, adb.backend.store.engine, die_before_progress)
        for _ in range(2):
            with pytest.raises(Crash):
                await adb.streams.wait("s")
    assert writes == ["seen", SPACE, "streams"] * 2
    assert await total(adb) == 5


async def test_a_large_request_with_a_key_counts_once(adb):
    await adb.streams.define("s", {"metrics": {"m": {"aggregate": "count"}}})
    for key in ("k", "k", "other"):
        assert await adb.streams.send("s", [{}] * 25_000, idempotency_key=key) == 25_000
    assert await total(adb) == 50_000


async def test_identical_events_are_separate_without_a_key(adb):
    await adb.streams.define("s", {"metrics": {"m": {"aggregate": "count"}}})
    for _ in range(2):
        await adb.streams.send("s", [{"a": 1}, {"a": 1}])
    assert await total(adb) == 4


async def test_the_first_event_with_an_id_wins_in_every_view(adb):
    await adb.streams.define("s", {**DEFINITION, "id": "{id}"})
    await adb.streams.send(
        "s", [{"id": 7, "t": 1, "n": 1}, {"id": "7", "t": 2, "n": 10}], wait=True
    )
    await adb.streams.send("s", [{"id": 7.0, "t": 3, "n": 100}, {"id": 8, "t": 1, "n": 1000}])
    assert await total(adb) == 1001
    assert (await adb.feeds.get("all", "7")).data["n"] == 1
    later = {"m": {"aggregate": "max", "field": "t"}}
    await adb.streams.define("s", {**DEFINITION, "id": "{id}", "metrics": later})
    assert await total(adb) == 1


async def test_a_new_log_adds_to_the_old_one_and_knows_its_keys(tmp_path):
    async with rillfold.open_async(tmp_path) as db:
        await db.streams.define("s", DEFINITION)
        await db.streams.send("s", [{"id": 1, "t": 1, "n": 1}], idempotency_key="a", wait=True)
    (tmp_path / "log.db").unlink()
    async with rillfold.open_async(tmp_path) as db:
        await db.streams.send("s", [{"id": 1, "t": 1, "n": 1}], idempotency_key="a")
        await db.streams.send("s", [{"id": 2, "t": 1, "n": 10}], idempotency_key="b")
        assert await total(db) == 11
        metrics = {**DEFINITION["metrics"], "new": {"aggregate": "count"}}
        await db.streams.define("s", {**DEFINITION, "metrics": metrics})
        assert (await db.stats.query("s", "new")).complete_from is not None
        assert (await db.stats.query("s", "m")).complete_from is None


async def test_processes_that_define_a_stream_at_once_get_the_same_one(tmp_path):
    async def start():
        async with rillfold.open_async(tmp_path) as db:
            await db.streams.define("s", DEFINITION)
            await db.streams.send("s", [{"id": 1, "t": 1, "n": 1}], wait=True)

    await asyncio.gather(*(start() for _ in range(6)))
    async with rillfold.open_async(tmp_path) as db:
        assert await total(db) == 6
