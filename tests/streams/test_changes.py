"""Changing, expiring and dropping."""

import asyncio
import re
import time

import pytest

import rillfold
from rillfold import Conflict, Invalid, NotFound
from rillfold.streams import sweeper
from tests.support.paging import all_ids, all_items
from tests.support.stores import stored

SUM = {"aggregate": "sum", "field": "n"}
DAY = 86_400


def value(db, metric, **query):
    return sum(row.value for row in db.stats.query("s", metric, **query).rows)


async def live_cells(adb, *spaces):
    engine = adb.backend.store.engine
    cells = [cell for space in spaces for cell in await stored(engine.rows, space)]
    entries = [entry for space in spaces for entry in await stored(engine.sets, space)]
    return len([cell for cell in cells if cell[3] is not None and cell[0] != b"layers"] + entries)


async def trim_log(adb, definition):
    await adb.streams.define("s", {**definition, "retention": {"log": "1s"}})
    await asyncio.sleep(1.05)
    await adb.streams.sweep()


def test_new_and_changed_metrics_are_rebuilt_from_the_log(db):
    db.streams.define("s", {"time": "t", "metrics": {"m": SUM}})
    db.streams.send("s", [{"t": 0, "u": DAY, "n": 1, "x": 10}, {"t": 1, "u": 1, "n": 2, "x": "?"}])
    assert value(db, "m") == 3
    assert db.streams.define("s", {"time": "t", "metrics": {"m": {**SUM, "field": "x"}}}).rebuilding
    answer = db.stats.query("s", "m")
    assert (answer.rows[0].value, answer.skipped, answer.rebuilding) == (10, 1, False)
    db.streams.define("s", {"time": "u", "metrics": {"m": SUM, "twin": SUM}})
    assert (value(db, "m", start=DAY), value(db, "twin")) == (1, 3)


def test_the_same_definition_or_a_new_name_rebuilds_nothing(db):
    db.streams.define("s", {"metrics": {"m": SUM}})
    db.streams.send("s", [{"n": 1}])
    for metrics in ({"m": SUM}, {"renamed": {**SUM, "every": ["day", "hour"]}}):
        assert not db.streams.define("s", {"metrics": metrics}).rebuilding
    assert value(db, "renamed") == 1
    with pytest.raises(NotFound):
        value(db, "m")


async def test_the_old_view_answers_until_the_new_one_is_built(adb, monkeypatch):
    """As on a log where queries do not wait for the fold."""
    await adb.streams.define("s", {"metrics": {"m": SUM}, "feeds": [{"feed": "f", "id": "{n}"}]})
    await adb.streams.send("s", [{"n": 5}], wait=True)
    for log in (adb.backend.store.log, adb.backend.store.streams.log):
        monkeypatch.setattr(log, "local", False)
    changed = {"metrics": {"m": {"aggregate": "count"}}, "feeds": [{"feed": "f", "id": "#{n}"}]}
    await adb.streams.define("s", changed)
    await adb.streams.send("s", [{"n": 6}])

    async def state():
        answer, page = await adb.stats.query("s", "m"), await adb.feeds.read("f")
        return answer.rows[0].value, answer.rebuilding, answer.lag, [i.id for i in page.items]

    assert await state() == (5, True, 1, ["5"])
    await adb.streams.wait("s")
    assert await state() == (2, False, 0, ["#6", "#5"])


def test_a_changed_feed_rule_replaces_its_items_and_no_others(db):
    def define(**rule):
        db.streams.define("s", {"time": "t", "feeds": [{"feed": "u:{u}", "id": "{t}", **rule}]})

    define()
    db.streams.send("s", [{"u": "a", "t": t, "even": t % 2 == 0} for t in range(1, 9)])
    db.feeds.follow("home", "u:a")
    db.feeds.add("u:a", "direct", time=5.5)
    db.feeds.add("u:a", "2", "moved", time=20)
    db.feeds.remove("u:a", "8")
    db.feeds.edit("u:a", "6", "edited")
    before = all_items(db.feeds, "home", limit=2)
    assert [item.id for item in before] == ["2", "7", "6", "direct", "5", "4", "3", "1"]

    define(where={"even": True}, data=["t"])
    assert [(item.id, item.data) for item in all_items(db.feeds, "home", limit=1)] == [
        ("2", "moved"),
        ("6", "edited"),
        ("direct", None),
        ("4", {"t": 4}),
    ]
    define()
    assert all_items(db.feeds, "home", limit=3) == before
    db.streams.drop("s")
    assert all_ids(db.feeds, "home") == ["2", "direct"]


def test_an_item_removed_from_one_feed_still_shows_through_another(db):
    def define(**more):
        rules = [{"feed": feed, "id": "{id}", **more} for feed in ("a:{a}", "b:{b}")]
        db.streams.define("s", {"feeds": rules})

    define()
    db.streams.send("s", [{"id": n, "a": 1, "b": 1} for n in range(30)])
    db.feeds.follow_many([("home", "a:1"), ("home", "b:1")])
    db.feeds.remove_many([("b:1", str(n)) for n in range(30)])
    db.feeds.remove_many([("a:1", str(n)) for n in range(5, 30)])
    define(data=[])
    assert [(i.feed, i.id) for i in all_items(db.feeds, "home", 2)] == [("a:1", n) for n in "43210"]


async def test_a_replaced_view_is_freed_after_a_grace(adb, monkeypatch):
    await adb.streams.define("s", {"metrics": {"m": SUM}, "feeds": [{"feed": "f", "id": "{n}"}]})
    await adb.streams.send("s", [{"n": 1}], wait=True)
    await adb.streams.define("s", {})
    await adb.streams.sweep()
    await adb.streams.sweep()
    assert await live_cells(adb, "stats", "feeds", "items") > 0
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    await adb.streams.sweep()
    assert await live_cells(adb, "stats", "feeds", "items") == 0


async def test_a_dropped_stream_leaves_nothing_and_its_name_starts_afresh(adb):
    definition = {"metrics": {"m": SUM}, "feeds": [{"feed": "f", "id": "{n}"}]}
    for name in ("s", "a"):
        await adb.streams.define(name, definition)
    await adb.streams.send("s", [{"n": 1}], idempotency_key="k", wait=True)
    await adb.streams.drop("s")
    assert [stream.name for stream in await adb.streams.list()] == ["a"]
    assert await live_cells(adb, "stats", "feeds", "items", "seen") == 0
    with pytest.raises(NotFound):
        await adb.streams.send("s", [{"n": 1}])
    await adb.streams.define("s", definition)
    await adb.streams.send("s", [{"n": 2}], idempotency_key="k")
    assert (await adb.stats.query("s", "m")).rows[0].value == 2


async def test_the_log_keeps_what_is_not_folded(adb):
    definition = {"metrics": {"m": SUM}}
    await adb.streams.define("s", definition)
    await adb.streams.send("s", [{"n": 1}], wait=True)
    await adb.streams.send("s", [{"n": 2}])
    await trim_log(adb, definition)
    answer = await adb.stats.query("s", "m")
    assert (answer.rows[0].value, answer.complete_from) == (3, None)

    # What was folded is gone, which a new view admits and a changed one may not hide.
    await adb.streams.define("s", {"metrics": {"m": SUM, "n": {"aggregate": "count"}}})
    answer = await adb.stats.query("s", "n")
    assert answer.rows[0].value == 1
    assert 0 < time.time() - answer.complete_from.timestamp() < 300
    changed = {"metrics": {"m": {**SUM, "by": ["x"]}}}
    with pytest.raises(Conflict, match="lose the history of the metric 'm'"):
        await adb.streams.define("s", changed)
    await adb.streams.define("s", changed, force=True)
    assert (await adb.stats.query("s", "m")).complete_from is not None


async def test_expired_buckets_are_refused_and_freed_for_good(adb):
    now, metrics = time.time(), {"m": {**SUM, "by": ["tag"]}}
    await adb.streams.define("s", {"time": "t", "metrics": metrics, "retention": {"hour": "2d"}})
    await adb.streams.send("s", [{"t": now - days * DAY, "n": 1} for days in range(10)], wait=True)
    before = await live_cells(adb, "stats")
    await adb.streams.sweep()
    assert await live_cells(adb, "stats") <= before - 3 * 7 + 1

    await adb.streams.define("s", {"time": "t", "metrics": metrics})
    await adb.streams.send("s", [{"t": now - 5 * DAY, "n": 1}, {"t": now, "n": 1}])
    hours = await adb.stats.query("s", "m", every="hour")
    assert [row.value for row in hours.rows][-2:] == [1, 2]
    assert now - 2 * DAY - 3600 < hours.complete_from.timestamp() <= hours.rows[0].time.timestamp()
    assert sum(row.value for row in (await adb.stats.query("s", "m", every="day")).rows) == 12
    with pytest.raises(Invalid, match="has expired") as refusal:
        await adb.stats.query("s", "m", start=(now - 5 * DAY) // DAY * DAY + 3600)
    start = re.search(r"from=(\S+)\.", str(refusal.value))[1]
    assert (await adb.stats.query("s", "m", start=start)).rows[0].value == 8


async def test_expired_feed_items_are_hidden_at_once_and_then_freed(adb):
    now, rules = time.time(), [{"feed": "f", "id": "{n}"}]
    await adb.streams.define("s", {"time": "t", "feeds": rules, "retention": {"feeds": "36h"}})
    await adb.streams.send("s", [{"t": now - n * DAY, "n": n} for n in range(50)])
    await adb.feeds.add("f", "direct", time=0)
    for _ in range(2):
        page = await adb.feeds.read("f", limit=3)
        assert ([item.id for item in page.items], page.next) == (["0", "1", "direct"], None)
        await adb.streams.sweep()
    assert await live_cells(adb, "feeds", "items") == 5


def test_a_process_folds_in_the_background(tmp_path):
    with rillfold.open(tmp_path) as db:
        db.streams.define("s", {"metrics": {"m": SUM}})
        db.streams.send("s", [{"n": 1}])
        db.streams.define("s", {"metrics": {"m": {"aggregate": "count"}}})
        deadline = time.monotonic() + 60
        while db.streams.get("s").rebuilding:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_spelling_out_the_default_time_zone_rebuilds_nothing(db):
    db.streams.define("s", {"metrics": {"m": SUM}})
    db.streams.send("s", [{"n": 1}])
    assert not db.streams.define("s", {"timezone": "UTC", "metrics": {"m": SUM}}).rebuilding


def test_a_series_that_ends_before_what_is_kept_is_refused_not_zero(db):
    db.streams.define("s", {"time": "t", "metrics": {"m": SUM}, "retention": {"hour": "2d"}})
    then = int(time.time() - 5 * DAY) // DAY * DAY
    db.streams.send("s", [{"t": then, "n": 1}])
    with pytest.raises(Invalid, match="has expired"):
        db.stats.query("s", "m", every="hour", stop=then + 3600, fill=True)


async def test_a_value_that_a_new_view_cannot_read_is_not_lost_to_the_others(adb):
    await adb.streams.define("s", {"metrics": {"m": SUM}})
    streams = adb.backend.store.streams
    await streams.send(await streams.get("s"), b'{"n": 1, "x": 1e999}', "application/jsonl", None)
    await adb.streams.define("s", {"metrics": {"m": SUM, "x": {**SUM, "field": "x"}}})
    assert (await adb.stats.query("s", "x")).skipped == 1
    assert (await adb.stats.query("s", "m")).rows[0].value == 1
