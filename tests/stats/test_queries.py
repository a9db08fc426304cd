import asyncio
import random
import re
import statistics
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from rillfold import Invalid, NotFound, TooLarge, limits
from rillfold.stats import fold, query

START = int(datetime(2026, 10, 20, tzinfo=UTC).timestamp())
EXACT = {
    "count": len,
    "sum": sum,
    "mean": statistics.mean,
    "min": min,
    "max": max,
    "variance": lambda values: statistics.variance(values) if len(values) > 1 else None,
    "unique": lambda values: len(set(values)),
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
}


def define(db, every=("hour", "day"), by=("a", "b"), **settings):
    metric = {"aggregate": "sum", "field": "n", "by": by, "every": every}
    db.streams.define("s", {"time": "t", "metrics": {"m": metric}, **settings})


def values(answer):
    return [row.value for row in answer.rows]


def bucket(seconds, every, zone):
    if every in (None, "hour"):
        return every and datetime.fromtimestamp(seconds - seconds % 3600, UTC)
    day = datetime.fromtimestamp(seconds, zone).replace(hour=0, minute=0, second=0, fold=0)
    first = {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}
    return first[every].astimezone(UTC)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Asia/Kolkata"])
def test_queries_agree_with_the_model(db, monkeypatch, zone):
    monkeypatch.setattr(fold, "ROUND_CELLS", 700)
    monkeypatch.setattr(query, "HELD_BYTES", 5000)
    rng, grains = random.Random(zone), ["minute", "hour", "day", "month"]
    metrics = {
        name: {"aggregate": name, "field": "n", "by": ["a", "b"], "every": grains} for name in EXACT
    }
    db.streams.define("s", {"time": "t", "timezone": zone, "metrics": metrics})
    events = [
        {
            "t": t,
            "a": rng.choice("xyz"),
            "b": rng.choice(["p", "q", None]),
            "n": rng.randint(-9, 40),
        }
        for t in rng.sample(range(START, START + 20 * 86400), 150)
    ]
    for part in (events[:1], events[1:60], events[60:]):
        db.streams.send("s", part, wait=True)

    for _ in range(80):
        name, by = rng.choice(list(EXACT)), rng.sample(["a", "b"], rng.randrange(3))
        every = rng.choice([None, None, "hour", "day", "week", "month"])
        where = rng.choice([{}, {"a": ["x"]}, {"b": [None, "q"]}, {"a": ["y", "z"], "b": ["p"]}])
        ends = sorted(START + 60 * rng.randrange(20 * 1440) for _ in range(2))
        start, stop = (rng.choice([end, end, None]) for end in ends)
        expected = defaultdict(list)
        for event in sorted(events, key=lambda event: event["t"]):
            chosen = all(event[field] in tags for field, tags in where.items())
            if chosen and (start or 0) <= event["t"] < (stop or 2**40):
                group = (bucket(event["t"], every, ZoneInfo(zone)), *[event[f] for f in by])
                expected[group].append(event["n"])
        rows = db.stats.query(
            "s", name, start=start, stop=stop, every=every, by=by, where=where
        ).rows
        assert {(row.time, *row.tags.values()): row.value for row in rows} == {
            group: pytest.approx(EXACT[name](numbers)) for group, numbers in expected.items()
        }


def test_bounds_without_an_offset_are_in_the_streams_zone(db):
    define(db, timezone="America/New_York")
    db.streams.send("s", [{"t": t, "n": 1} for t in ("2026-03-08T23:59", "2026-03-09T04:00Z")])
    answer = db.stats.query("s", "m", start="2026-03-08", stop="2026-03-09")
    assert values(answer) == [1]
    assert answer.stop - answer.start == timedelta(hours=23)


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.parametrize("every", [["hour", "day"], ["day"], ["week", "month"]])
def test_a_refused_range_names_one_that_works(db, zone, every):
    define(db, every, timezone=zone)
    db.streams.send("s", [{"t": "2026-03-08T12:00Z", "n": 5}])
    with pytest.raises(Invalid, match="cannot be covered exactly") as refusal:
        db.stats.query("s", "m", start="2026-03-08T10:10Z", stop="2026-03-11T13:20Z")
    start, stop = re.search(r"from=(\S+) to=(\S+)\.", str(refusal.value)).groups()
    assert values(db.stats.query("s", "m", start=start, stop=stop)) == [5]


def test_last_snaps_outwards_to_buckets(db):
    define(db)
    now = time.time()
    db.streams.send("s", [{"t": now - hours * 3600, "n": 2**hours} for hours in (0, 23, 26)])
    answer = db.stats.query("s", "m", last="24h")
    assert values(answer) == [1 + 2**23]
    assert (answer.stop - answer.start, answer.start.minute) == (timedelta(hours=25), 0)


def test_fill_adds_empty_buckets_for_each_group(db):
    define(db)
    db.streams.send("s", [{"t": 0, "a": "x", "n": 1}, {"t": 7200, "a": "y", "n": 2}])
    assert values(db.stats.query("s", "m", every="hour")) == [1, 2]
    assert values(db.stats.query("s", "m", every="hour", fill=True)) == [1, 0, 2]
    filled = db.stats.query("s", "m", every="hour", by=["a"], stop=4 * 3600, fill=True)
    assert values(filled) == [1, 0, 0, 0, 0, 2, 0, 0]
    assert values(db.stats.query("s", "m", start=86400, fill=True)) == [0]


def test_order_and_limit_rank_groups(db):
    define(db)
    db.streams.send(
        "s", [{"t": 0, "a": a, "n": n} for a, n in zip("wxyz", [3, 9, 1, 5], strict=True)]
    )
    assert values(db.stats.query("s", "m", by=["a"], order="-value", limit=2)) == [9, 5]
    assert values(db.stats.query("s", "m", by=["a"], order="-a")) == [5, 1, 9, 3]


def test_times_centuries_apart_stay_cheap(db):
    define(db, ["minute"])
    db.streams.send("s", [{"t": t, "n": 1} for t in ("1700-01-01", "2250-12-31T23:59:59")])
    assert [row.time.year for row in db.stats.query("s", "m", every="minute").rows] == [1700, 2250]
    with pytest.raises(TooLarge, match="time buckets"):
        db.stats.query("s", "m", every="minute", fill=True)


def test_too_many_rows_are_refused_but_a_narrower_query_is_not(db, monkeypatch):
    monkeypatch.setattr(limits, "QUERY_ROWS", 50)
    define(db)
    db.streams.send("s", [{"t": 0, "a": n, "b": n % 2, "n": 1} for n in range(2000)])
    with pytest.raises(TooLarge, match="combinations"):
        db.stats.query("s", "m", by=["a"])
    assert values(db.stats.query("s", "m", by=["b"], where={"a": 7})) == [1]


@pytest.mark.slow
def test_a_unique_count_exports_to_datasketches(db, datasketches):
    db.streams.define("s", {"metrics": {"m": {"aggregate": "unique", "field": "n"}}})
    db.streams.send("s", [{"n": n} for n in range(100)])
    [row] = db.stats.query("s", "m", sketches=True).rows
    assert round(datasketches(row.sketch, ["7"]).union) == row.value == 100


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"stream": "ss"}, NotFound, "Did you mean 's'"),
        ({"metric": "M"}, NotFound, "Did you mean 'm'"),
        ({"by": ["c"]}, Invalid, "not kept by 'c'"),
        ({"where": {"A": 1}}, Invalid, "Did you mean 'a'"),
        ({"every": "minute"}, Invalid, "not kept by minute"),
        ({"every": "year"}, Invalid, "`every` is one of"),
        ({"start": 7200, "stop": 3600}, Invalid, "is after"),
        ({"start": 0, "last": "1h"}, Invalid, "not both"),
        ({"last": "a while"}, Invalid, "length of time"),
        ({"order": "size"}, Invalid, "`order` is"),
        ({"limit": 0}, Invalid, "limit"),
    ],
)
def test_a_bad_query_says_why(db, arguments, error, message):
    define(db)
    with pytest.raises(error, match=message):
        db.stats.query(**{"stream": "s", "metric": "m", **arguments})


async def test_a_long_query_lets_other_work_in(adb, monkeypatch):
    metric = {"aggregate": "count", "by": ["a"]}
    await adb.streams.define("s", {"time": "t", "metrics": {"m": metric}})
    await adb.streams.send("s", [{"t": START + 3600 * n} for n in range(200)], wait=True)
    monkeypatch.setattr("rillfold.sqlite.INLINE_READ_S", 3600)
    asking, turns = asyncio.create_task(adb.stats.query("s", every="hour", by=["a"])), 0
    while not asking.done():
        await asyncio.sleep(0)
        turns += 1
    assert len(asking.result().rows) == 200
    assert turns > 10
