"""What series cost in the engine, and what they leave there."""

import asyncio
import json
import time
from collections import Counter

import pytest

import rillfold
from rillfold.series.layout import INDEX, PAGE_BITS, POINTS
from tests.support.server import run
from tests.support.stores import Crash, before_each_call, stored

DAY = 86_400


async def cost_of_newest_50(adb, monkeypatch, key):
    """The engine's reads, and the columns that they return."""
    rows, cost = adb.backend.store.engine.rows, Counter()
    real = rows.read

    async def read(*arguments):
        found = await real(*arguments)
        cost.update(calls=1, columns=sum(map(len, found)))
        return found

    with monkeypatch.context() as patch:
        patch.setattr(rows, "read", read)
        assert len((await adb.series.read("s", key)).points) == 50
    return cost


async def test_the_newest_50_cost_the_same_however_long_or_far_back(adb, monkeypatch):
    await adb.series.define("s", span="1m")
    await adb.series.append_many("s", [("short", n, n) for n in range(1020)])
    await adb.series.append_many("s", [("long", n, n) for n in range(12_000)])
    await adb.series.append_many("s", [("gap", n, n) for n in range(1020)])
    await adb.series.append("s", "gap", "after five empty years", time=5 * 365 * DAY)
    await adb.series.append_many("s", [("sparse", n, n * 3600) for n in range(1000)])
    short, long, gap, sparse = [
        await cost_of_newest_50(adb, monkeypatch, key) for key in ("short", "long", "gap", "sparse")
    ]
    assert short["calls"] == long["calls"] == 3
    assert gap["calls"] <= 5 and sparse["calls"] <= 6
    assert max(cost["columns"] for cost in (short, long, gap, sparse)) < 250


async def test_no_row_outgrows_its_span_or_its_page(adb):
    await adb.series.define("s", span="10s")
    await adb.series.append_many("s", [("k", n, n) for n in range(100)])
    await adb.series.append_many("s", [("k", n, n * 10 << PAGE_BITS) for n in range(1, 4)])
    rows = adb.backend.store.engine.rows
    assert max(Counter(cell[0] for cell in await stored(rows, POINTS)).values()) == 10
    index = Counter(cell[0] for cell in await stored(rows, INDEX))
    assert sorted(index.values()) == [1, 1, 1, 4, 10]


async def test_a_writer_that_dies_halfway_hides_nothing(adb, monkeypatch):
    await adb.series.define("s", span="1s")
    await adb.series.append("s", "k", "kept", time=0)

    async def die(primitive, method, space):
        if (method, space) == ("write", POINTS):
            raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        before_each_call(patch, adb.backend.store.engine, die)
        await adb.series.append_many("s", [("k", n, n) for n in range(1, 200)])
    assert [point.data for point in (await adb.series.read("s", "k", limit=1)).points] == ["kept"]


async def test_a_late_retry_does_not_undo_a_later_write(adb, monkeypatch):
    await adb.series.define("s")
    calls, call = [], adb.backend.call
    monkeypatch.setattr(adb.backend, "call", lambda *sent: calls.append(sent) or call(*sent))
    await adb.series.append_many("s", [("k", "z", 0, "id"), ("k", "untimed")])
    await adb.series.append("s", "k", "a", time=0, id="id")
    await call(*calls[0])
    assert [point.data async for point in adb.series.iterate("s", "k")] == ["a", "untimed"]


async def test_an_application_frees_what_expired_or_was_dropped(adb, tmp_path):
    for name in ("expiring", "dropped"):
        await adb.series.define(name, span="1s")
        await adb.series.append_many(name, [("k", age, time.time() - age * DAY) for age in (1, 9)])
    await adb.series.define("expiring", span="1s", keep="3d")
    await adb.series.drop("dropped")
    rows = adb.backend.store.engine.rows

    async def left():
        index = [cell for cell in await stored(rows, INDEX) if cell[3] is not None]
        return [cell[3] for cell in await stored(rows, POINTS)], len(index)

    async with rillfold.open_async(tmp_path / "store") as application, asyncio.timeout(60):
        await application.series.list()
        while await left() != ([b"1"], 2):
            await asyncio.sleep(0.01)


@pytest.mark.slow
def test_the_command_line(tmp_path):
    def series(*arguments, **options):
        return run("series", *arguments, "--store", tmp_path / "store", **options)

    series("define", "heat", "--span", "1h")
    series("append", "heat", "attic", "-3", "--time", "2026-01-31")
    assert "not valid JSON" in series("append", "heat", "attic", "warm", check=False).stderr
    assert "2026-01-31T00:00:00Z" in series("read", "heat", "attic").stdout
    [point] = json.loads(series("read", "heat", "attic", "--json").stdout)["points"]
    assert point["data"] == -3
    series("drop", "heat", "--yes")
    assert json.loads(series("list", "--json").stdout) == {"series": []}
