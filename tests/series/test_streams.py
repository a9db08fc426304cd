"""Series that a stream feeds."""

import time

import pytest

import rillfold
from rillfold import Conflict, Invalid, NotFound
from rillfold.series.layout import INDEX, POINTS
from rillfold.streams import folder, sweeper
from tests.support.stores import Crash, stored

DAY = 86_400
RULE = {"key": "{room}", "data": ["c"], "span": "1h"}
HEAT = {"time": "at", "series": {"heat": RULE}}


def events(*degrees, at=0):
    return [{"room": "attic", "c": c, "at": at} for c in degrees]


async def degrees(adb):
    return [point.data["c"] async for point in adb.series.iterate("heat", "attic", stream="home")]


async def test_every_event_is_one_point_however_often_it_is_folded(adb, monkeypatch):
    await adb.streams.define("home", HEAT)
    for _ in range(2):
        await adb.streams.send("home", [*events(3, 3, 1), {"at": 0}], idempotency_key="once")

    def die(*_):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(folder, "progress_cells", die)
        await degrees(adb)
    await adb.streams.send("home", events(2))
    assert await degrees(adb) == [3, 3, 1, 2]


async def test_with_an_id_the_later_event_replaces_the_point(adb):
    await adb.streams.define("home", {**HEAT, "series": {"heat": {**RULE, "id": "{room}"}}})
    await adb.streams.send("home", events(9, 2))
    assert await degrees(adb) == [2]
    await adb.streams.send("home", events(1))
    assert await degrees(adb) == [1]


async def test_a_changed_rule_is_rebuilt_and_a_drop_frees_everything(adb, monkeypatch):
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    rows = adb.backend.store.engine.rows
    await adb.streams.define("home", HEAT)
    await adb.streams.send("home", events(1, 2, 3))
    assert await degrees(adb) == [1, 2, 3]
    warm = {**RULE, "where": {"c": {"gt": 1}}}
    await adb.streams.define("home", {**HEAT, "series": {"heat": warm}})
    assert await degrees(adb) == [2, 3]
    for _ in range(2):
        await adb.streams.sweep()
    assert len(await stored(rows, POINTS)) == 2
    await adb.streams.drop("home")
    assert await stored(rows, POINTS) == await stored(rows, INDEX) == []


async def test_retention_needs_no_rebuild_and_history_is_not_lost_unasked(adb, monkeypatch):
    await adb.streams.define("home", HEAT)
    await adb.streams.send("home", events(1, at=time.time() - 9 * DAY) + events(2, at=time.time()))
    assert await degrees(adb) == [1, 2]
    await adb.streams.define("home", {**HEAT, "retention": {"series": "3d", "log": "1s"}})
    assert await degrees(adb) == [2]
    monkeypatch.setattr(sweeper, "now_us", lambda: int((time.time() + 60) * 1e6))
    await adb.streams.sweep()
    assert len(await stored(adb.backend.store.engine.rows, POINTS)) == 1
    with pytest.raises(Conflict, match="the series 'heat'"):
        await adb.streams.define("home", {**HEAT, "series": {"heat": {**RULE, "span": "1d"}}})


async def test_mistakes_are_named(adb):
    for rule, why in [
        ({"kye": "a"}, "Did you mean 'key'"),
        ({**RULE, "span": "x"}, "'heat': span"),
    ]:
        with pytest.raises(Invalid, match=why):
            await adb.streams.define("home", {"series": {"heat": rule}})
    await adb.streams.define("home", HEAT)
    with pytest.raises(NotFound, match="Did you mean 'heat'"):
        await adb.series.read("haet", "attic", stream="home")


@pytest.mark.slow
def test_a_backup_carries_series_to_cassandra_where_kafka_feeds_them(
    db, tmp_path, cassandra, kafka, name
):
    db.streams.define(name, HEAT)
    db.streams.send(name, events(1, 1))
    db.series.define(name)
    db.series.append(name, "k", "direct")
    db.streams.wait(name)
    db.streams.send(name, events(2, at=1))
    db.backup(tmp_path / "backup")
    with rillfold.open(cassandra.url(), log=kafka.url(), background=False) as moved:
        moved.restore(tmp_path / "backup")
        moved.streams.send(name, events(3, at=2))
        assert moved.series.read("heat", "attic", stream=name).lag == 1
        moved.streams.wait(name)
        found = moved.series.iterate("heat", "attic", stream=name)
        assert [point.data["c"] for point in found] == [1, 1, 2, 3]
        assert [point.data for point in moved.series.iterate(name, "k")] == ["direct"]
        moved.streams.drop(name)
