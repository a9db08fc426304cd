"""Seeing what takes space, and getting it back."""

import os
import time

import pytest

from rillfold.streams import sweeper
from tests.support.archives import VIEWS, events, expire_log


def sizes(db, stream=None):
    return {(p.stream, p.kind, p.name): p.bytes for p in db.streams.usage(stream).parts}


def test_each_view_has_its_bytes(db, place, file_of, monkeypatch):
    db.streams.define("s", VIEWS | {"archive": str(place)})
    db.streams.define("empty", {"metrics": VIEWS["metrics"]})
    db.streams.load("s", path := file_of("a.jsonl", events(1, 100)))
    db.feeds.add("direct", "item")
    found = sizes(db)
    assert all(found["s", "metric", name] > 0 for name in VIEWS["metrics"])
    assert all(found["empty", "metric", name] == 0 for name in VIEWS["metrics"])
    assert min(found["s", "feed rule", "all"], found["s", "series", "points"]) > 100 * 30
    files = [file.stat().st_size for file in place.rglob("*") if file.is_file()]
    assert found["s", "archive", str(place / "s")] == sum(files)
    assert found[None, "space", "feeds"] > 0
    assert sizes(db, "s") == {owner: size for owner, size in found.items() if owner[0] == "s"}

    db.streams.unload("s", path)
    assert sizes(db)["s", "unused", ""] > found["s", "feed rule", "all"]
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    for _ in range(2):
        db.streams.sweep()
    assert sum(size for (_, kind, _), size in sizes(db, "s").items() if kind != "archive") < 3000


@pytest.mark.slow
def test_expired_data_gives_its_space_back(db, tmp_path):
    def on_disk():
        return sum(file.stat().st_size for file in (tmp_path / "store").iterdir())

    db.streams.define("s", VIEWS)
    long_ago = time.time() - 400 * 86_400
    sent = [e | {"t": e["t"] + long_ago, "text": os.urandom(2000).hex()} for e in events(1, 500)]
    db.streams.send("s", sent, wait=True)
    db.streams.sweep()
    assert db.streams.usage().file_bytes == on_disk() > 6_000_000
    keep = {"log": "1s"} | dict.fromkeys(["feeds", "series", "hour", "day"], "1y")
    db.streams.define("s", VIEWS | {"retention": keep})
    expire_log(db)
    assert on_disk() < 400_000
    assert db.stats.query("s", "n").rows[0].value == 500
