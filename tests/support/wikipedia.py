"""A definition for the Wikipedia edits in ../shared, and the answers that it must give."""

import gzip
import random

from tests.support.shared import shared

DEFINITION = {
    "time": "time",
    "metrics": {
        "edits": {"aggregate": "count", "by": ["channel", "countryName"]},
        "added": {"aggregate": "sum", "field": "added"},
        "deleted": {"aggregate": "sum", "field": "deleted"},
        "editors": {"aggregate": "unique", "field": "user", "by": ["channel"]},
        "pages": {"aggregate": "unique", "field": "page"},
        "channels": {"aggregate": "unique", "field": "channel"},
        "busiest": {"aggregate": "top", "field": "user", "k": 1},
        "shrinking": {"aggregate": "count", "where": {"delta": {"lt": 0}}},
    },
}


def lines(shuffled=False):
    found = gzip.decompress(shared("data/wikipedia-edits.jsonl.gz").read_bytes()).splitlines(True)
    if shuffled:
        random.Random(1).shuffle(found)
    return found


def check_known_answers(query):
    """`query(metric, by=None, every=None)` returns the rows as dicts."""

    def value(metric):
        [row] = query(metric)
        return row["value"]

    assert value("edits") == 39_244
    assert sum(row["value"] for row in query("edits", every="hour")) == 39_244
    assert (value("added"), value("deleted")) == (9_385_573, 394_298)
    assert (value("channels"), value("shrinking")) == (51, 6891)
    channels = {row["tags"]["channel"]: row["value"] for row in query("edits", by="channel")}
    assert (len(channels), channels["#en.wikipedia"]) == (51, 11_549)
    countries = {
        row["tags"]["countryName"]: row["value"] for row in query("edits", by="countryName")
    }
    assert countries[None] == 35_445
    [top] = value("busiest")
    assert top["low"] <= 3385 <= top["high"] <= 3400
    for metric, truth in (("editors", 10_531), ("pages", 35_143)):
        [row] = query(metric)
        assert row["low"] <= truth <= row["high"] < truth * 1.06


def python_query(db, stream):
    """For `check_known_answers`, through the blocking API."""

    def query(metric, by=None, every=None):
        rows = db.stats.query(stream, metric, by=[by] if by else [], every=every).rows
        return [{name: getattr(row, name) for name in row.__struct_fields__} for row in rows]

    return query
