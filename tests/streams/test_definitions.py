"""What a definition means, and which events it refuses."""

import numpy as np
import pytest

from rillfold import Invalid, TooLarge
from rillfold.algebra.aggregates import Aggregate, Result, register
from tests.support.paging import all_items


def measure(db, events, by=(), **metric):
    db.streams.define("s", {"metrics": {"m": {"by": by, **metric}}})
    db.streams.send("s", events)
    rows = db.stats.query("s", "m", by=by).rows
    return {row.tags[by[0]]: row.value for row in rows} if by else rows[0].value


@pytest.mark.parametrize(
    ("field", "events", "total"),
    [
        ("n", [{"n": 2**53}, {"n": 1}, {"n": 2**70}, {"n": "007"}], 2**70 + 2**53 + 8),
        ("n", [{"n": 2**63}, {"n": -1}], 2**63 - 1),
        ("n", [{"n": " 1.5"}, {"n": "-2e1"}, {"n": ""}, {"n": None}, {}], -18.5),
        ("a.b", [{"a": {"b": 1}}, {"a.b": 10, "a": {"b": 5}}, {"a": 3}, {"a": {}}], 11),
        ("Quantity * Unit Price", [{"Quantity": "6", "Unit Price": 2.5}, {"Quantity": 1}], 15),
        ("-(a.x + 1) * 2 - b / 4", [{"a": {"x": 2}, "b": 2}], -6.5),
        ("a - b - 1e+1", [{"a": 20, "b": 3}], 7),
        ("bytes-sent", [{"bytes-sent": 7, "bytes": 1, "sent": 1}, {"bytes": 5, "sent": 2}], 10),
        ("Price (USD)", [{"Price (USD)": 3}], 3),
        ("n", [{"n": np.int64(3)}, {"n": np.float32(0.5)}], 3.5),
    ],
)
def test_a_numeric_field(db, field, events, total):
    assert measure(db, events, aggregate="sum", field=field) == total


def test_tags_and_unique_values_are_text(db):
    tags = [7, 7.0, "7", "007", True, "true", 1, 0.5, None, ""]
    events = [*({"x": tag} for tag in tags), {}]
    assert measure(db, events, ["x"], aggregate="count") == {
        None: 3,
        "7": 3,
        "007": 1,
        "true": 2,
        "1": 1,
        "0.5": 1,
    }
    assert measure(db, [], aggregate="unique", field="x") == 5
    assert measure(db, [], aggregate="count", field="x") == 8


@pytest.mark.parametrize(
    ("where", "chosen"),
    [
        ({"ok": False}, "bc"),
        ({"n": 7}, "ab"),
        ({"n": 7.5}, "c"),
        ({"n": None}, "d"),
        ({"n": {"in": [7, None]}}, "abd"),
        ({"n": {"gt": 7}}, "c"),
        ({"n": {"gte": 7, "lt": 7.5}}, "ab"),
        ({"n": {"lte": 7}, "ok": True}, "a"),
        ({"n": {"exists": False}}, "d"),
        ({"page": {"prefix": "User:"}}, "a"),
        ({"page": {"not": {"prefix": "User:"}}}, "bcd"),
        ({"page": {"not": "Main"}}, "acd"),
        ({"page": {"gte": "N"}}, "a"),
    ],
)
def test_a_condition(db, where, chosen):
    events = [
        {"id": "a", "n": 7, "ok": True, "page": "User:X"},
        {"id": "b", "n": "7", "ok": False, "page": "Main"},
        {"id": "c", "n": "7.50", "ok": "false"},
        {"id": "d"},
    ]
    assert "".join(measure(db, events, ["id"], aggregate="count", where=where)) == chosen


def test_top_takes_k_and_a_weight(db):
    events = [{"x": "a", "w": 1}, {"x": "a", "w": 1}, {"x": "b", "w": 5}, {"x": "c", "w": 0.5}]
    assert measure(db, events, aggregate="top", field="x", weight="w", k=2) == [
        {"value": "b", "low": 5, "high": 5},
        {"value": "a", "low": 2, "high": 2},
    ]


def test_without_a_time_field_last_means_last_sent(db):
    assert measure(db, [{"x": x} for x in "zya"], aggregate="last", field="x") == "a"


def test_an_aggregate_of_ones_own(db):
    class Longest(Aggregate[int]):
        reads = "text"

        def empty(self):
            return 0

        def lift(self, value, time_us, weight):
            return len(value)

        def merge(self, left, right):
            return max(left, right)

        def result(self, state):
            return Result(state)

    register("longest-in-a-stream", Longest)
    assert (
        measure(db, [{"x": "abc"}, {"x": 12345}], aggregate="longest-in-a-stream", field="x") == 5
    )


def test_feed_rules(db):
    rules = [
        {"feed": "user:{user.name}", "id": "{page}@{t}", "data": ["page", "user.name", "absent"]},
        {"feed": "{{big}} 100%", "id": "{page}", "where": {"size": {"gt": 5}}},
    ]
    db.streams.define("s", {"time": "t", "feeds": rules})
    big = {"t": 2, "page": "B", "size": 9}
    db.streams.send("s", [{"t": 1, "page": "A", "user": {"name": "x"}}, big, {"t": 3}])
    [item] = all_items(db.feeds, "user:x")
    assert (item.id, item.time.timestamp()) == ("A@1", 1)
    assert item.data == {"page": "A", "user.name": "x", "absent": None}
    assert [item.data for item in all_items(db.feeds, "{big} 100%")] == [big]


STRICT = {
    "time": "t",
    "id": "{id}",
    "metrics": {
        "n": {"aggregate": "count", "by": ["tag"]},
        "price": {"aggregate": "sum", "field": "price / parts", "where": {"kind": {"not": "free"}}},
        "top": {"aggregate": "top", "field": "id", "weight": "weight"},
    },
    "feeds": [{"feed": "user:{user}", "id": "{post}"}],
}


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"t": None}, "line 2, field 't' is missing"),
        ({"t": "1/12/2010 8:26"}, "line 2, field 't'.*time_format"),
        ({"id": ""}, "line 2, field 'id' is missing"),
        ({"price": "abc", "parts": 1}, "line 2, field 'price': 'abc' is not a number"),
        ({"price": "NaN", "parts": 1}, "line 2, field 'price': 'NaN' is not a number"),
        ({"price": "1e999", "parts": 1}, "line 2, field 'price'.*beyond the limit"),
        ({"price": 10**400, "parts": 1}, "line 2, field 'price'.*beyond the limit"),
        ({"price": True, "parts": 1}, "line 2, field 'price': true is not a number"),
        ({"price": 1, "parts": 0}, "line 2, field 'price / parts': division by zero"),
        ({"price": 1e100, "parts": 1e-100}, "line 2, field 'price / parts'.*beyond the limit"),
        ({"price": float("nan")}, "Event 2, field 'price': JSON has no NaN"),
        ({"weight": -1}, "line 2, field 'weight': a weight cannot be negative"),
        ({"tag": ["a"]}, "line 2, field 'tag': a list is not text"),
        ({"tag": "é" * 600}, "line 2, field 'tag' is longer than 1024 bytes"),
        ({"user": "x"}, "line 2, field 'post' is missing"),
        ({"user": "x" * 1024, "post": 1}, "line 2, 'user:{user}' is longer"),
        ({"user": "x", "post": 1, "text": "x" * 300_000}, "line 2, as a feed item's data"),
        ({"text": "x" * 2**20}, "line 2 is larger than the limit"),
    ],
)
def test_a_bad_event_refuses_its_request(db, event, message):
    db.streams.define("s", STRICT)
    good = {"t": 1, "id": 1, "user": "x", "post": 1, "kind": "free", "price": "n/a"}
    with pytest.raises(Invalid, match=message):
        db.streams.send("s", [good, {"t": 1, "id": 2, **event}])
    assert db.stats.query("s", "n").rows == db.feeds.read("user:x").items == []
    assert db.streams.send("s", [good]) == 1


def test_a_bad_event_at_the_end_of_a_long_request_refuses_it_all(db):
    db.streams.define("s", {"metrics": {"m": {"aggregate": "sum", "field": "n"}}})
    with pytest.raises(Invalid, match="line 25001 is not a JSON object"):
        db.streams.send("s", [{"n": 1}] * 25_000 + [[1]])
    assert db.stats.query("s", "m").rows == []


def metric(**keys):
    return {"metrics": {"m": {"aggregate": "count", **keys}}}


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ([], "Expected `object`"),
        ({"metric": {}}, "unknown key 'metric'. Did you mean 'metrics'"),
        ({"timezone": "Europe/Berlinn"}, "Did you mean 'Europe/Berlin'"),
        ({"timezone": "../../etc/passwd"}, "no time zone"),
        ({"time": "t", "time_format": "dd/mm/yyyy"}, "strptime format"),
        ({"time_format": "%Y"}, "needs `time`"),
        ({"id": "id"}, "write '{id}'"),
        ({"retention": {"log": "90"}}, "retention.log must be a length"),
        ({"retention": {"hours": "9d"}}, "Did you mean 'hour'"),
        ({"metrics": {"a/b": {"aggregate": "count"}}}, "metric's name"),
        (metric(aggregate="uniq"), "Metric 'm'.*Did you mean 'unique'"),
        (metric(aggregate="sum"), "needs a `field`"),
        (metric(feild="x"), "metric 'm' has an unknown key 'feild'. Did you mean 'field'"),
        (metric(every=["year"]), "metric 'm'.*'year'"),
        (metric(by="x"), "metric 'm'.*`by`"),
        (metric(by=["x", "x"]), "twice"),
        (metric(by=list("abcdefghi")), "up to 8 fields"),
        (metric(by=['a"b']), "cannot be a field's name"),
        (metric(k=3), "takes no `k`"),
        (metric(where={"x": {"gtt": 1}}), "Did you mean 'gt"),
        (metric(where={"x": {"prefix": 1}}), "`prefix` on 'x' cannot take 1"),
        (metric(where={"x": {}}), "is empty"),
        ({"feeds": [{"feed": "user:{user"}]}, "Feed rule 1.*`id`"),
        ({"feeds": [{"feed": "user:{user", "id": "{x}"}]}, "template"),
        ({"feeds": [{"feed": "{x!r}", "id": "{x}"}]}, "template"),
        ({"feeds": [{"feed": "all", "id": "post"}]}, "must have a {field}"),
    ],
)
def test_a_bad_definition_says_why(db, definition, message):
    with pytest.raises(Invalid, match=message):
        db.streams.define("s", definition)
    assert db.streams.list() == []


def test_views_have_a_limit(db):
    with pytest.raises(TooLarge, match="up to 200"):
        db.streams.define("s", {"metrics": {f"m{n}": {"aggregate": "count"} for n in range(201)}})
