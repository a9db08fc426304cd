"""What an archive holds, and what can be rebuilt from it."""

import json
import random
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import rillfold
from rillfold import limits
from rillfold.errors import Conflict, Invalid, Unavailable, Unreadable
from rillfold.server import metrics
from rillfold.streams import sweeper
from rillfold.streams.archive import archiver
from tests.support import wikipedia
from tests.support.archives import VIEWS, answers, archived, as_archived, events, expire_log, sql
from tests.support.shared import ROOT

COUNT = {"metrics": {"n": {"aggregate": "count"}}}
BRIEF = {"retention": {"log": "1s"}}


def test_each_event_is_archived_once_under_its_day(db, place, file_of):
    db.streams.define("s", {"time": "t", "id": "{k}", "archive": str(place)})
    sent, loaded = events(1, 50), events(2, 50)
    for _ in range(2):
        db.streams.send("s", sent)
        db.streams.load("s", file_of("a.jsonl", loaded + sent[:5]))
    assert archived(place / "s") == as_archived(sent + loaded)


def test_events_wait_for_others_to_share_a_file_with(db, place, monkeypatch):
    db.streams.define("s", {"time": "t", "archive": {"to": str(place), "every": "1h"}})
    db.streams.send("s", sent := events(1, 20))
    db.streams.sweep()
    assert archived(place / "s") == []
    now_us = archiver.now_us()
    monkeypatch.setattr(archiver, "now_us", lambda: now_us + 3600 * 10**6)
    db.streams.sweep()
    assert archived(place / "s") == as_archived(sent)


@pytest.mark.slow
def test_days_are_those_of_the_streams_zone_and_follow_a_change(db, place):
    definition = {"time": "t", "archive": str(place), "timezone": "Asia/Tokyo"}
    db.streams.define("s", definition)
    db.streams.send("s", [{"t": "2024-03-01T23:00:00Z"}])
    db.streams.wait("s")
    query = "SELECT day::text, epoch(_time) FROM events"
    assert sql(place / "s", query) == [("2024-03-02", 1709334000)]
    db.streams.define("s", definition | {"timezone": "UTC"})
    db.streams.wait("s")
    assert sql(place / "s", query) == [("2024-03-01", 1709334000)]


@pytest.mark.slow
def test_columns_keep_every_value_of_events_of_any_shape(db, place, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_COLUMNS", 9)
    db.streams.define("s", {"archive": {"to": str(place), "columns": {"age": "integer"}}})
    first = {"n": 1, "mixed": 1, "zip": "007", "cell": "7", "ok": True, "day": "mon", "age": 3}
    second = {"n": 2.5, "mixed": "a", "nested": {"a": [1]}, "N": 9, "age": "old", "big": 2**70}
    for event in (first, second | {"late": 1}):
        db.streams.send("s", [event])
        db.streams.wait("s")
    columns = "n, mixed, zip, cell, ok, day_, age, nested, big, _rest"
    rows = sql(place / "s", f"SELECT {columns} FROM events ORDER BY _time")
    assert rows[0] == (1, "1", "007", 7, True, "mon", 3, None, None, None)
    assert rows[1][:-1] == (2.5, "a", None, None, None, None, None, '{"a":[1]}', str(2**70))
    assert json.loads(rows[1][-1]) == {"age": "old", "N": 9, "late": 1}


@pytest.mark.slow
def test_views_added_after_the_log_expired_are_filled_from_the_archive(db, place, tmp_path):
    definition = {"time": "t", "archive": str(place)} | BRIEF
    db.streams.define("s", definition)
    old, new = events(1, 100), events(2, 30)
    db.streams.send("s", old, idempotency_key="old")
    expire_log(db)
    assert {part.kind: part.bytes for part in db.streams.usage("s").parts}["log"] == 0
    db.streams.send("s", old, idempotency_key="old")
    db.streams.send("s", new)
    db.streams.define("s", definition | VIEWS)
    with rillfold.open(":memory:") as plain:
        plain.streams.define("s", VIEWS)
        plain.streams.send("s", old + new)
        assert answers(db) == answers(plain)

    with pytest.raises(Conflict, match="Keep it where it is"):
        db.streams.define("s", VIEWS | BRIEF)

    file = min((place / "s/_log").iterdir())
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    db.streams.define("s", definition | {"metrics": {"least": {"aggregate": "min", "field": "x"}}})
    with pytest.raises(Unreadable, match="is damaged"):
        db.stats.query("s", "least")
    shutil.move(place, tmp_path / "unmounted")
    impatient = rillfold.open(tmp_path / "store", retry_s=0, background=False)
    with impatient, pytest.raises(Unavailable, match="not mounted"):
        impatient.stats.query("s", "least")


@pytest.mark.slow
def test_the_log_outlives_its_retention_while_the_archive_is_down(tmp_path, place, monkeypatch):
    monkeypatch.setattr(archiver, "_is_due", lambda stream, records: True)
    with rillfold.open(tmp_path / "store", retry_s=0, background=False) as db:
        db.streams.define("s", {"time": "t", "archive": str(place)} | BRIEF)
        shutil.rmtree(place)
        place.touch()
        db.streams.send("s", sent := events(1, 10), wait=True)
        with pytest.raises(Unavailable, match="archive"):
            expire_log(db)
        db.streams.define("other", COUNT | BRIEF)
        db.streams.send("other", sent)
        with pytest.raises(Unavailable, match="archive"):
            expire_log(db, "other")
        assert {part.kind: part.bytes for part in db.streams.usage("other").parts}["log"] == 0
        place.unlink()
        db.streams.sweep()
    assert archived(place / "s") == as_archived(sent)


async def test_an_archive_lags_only_while_it_lacks_what_is_due(tmp_path, place, monkeypatch):
    async def lag_after_an_hour():
        later_us = archiver.now_us() + 3600 * 10**6
        monkeypatch.setattr(archiver, "now_us", lambda: later_us)
        with suppress(Unavailable):
            await db.streams.sweep()
        page = (await metrics.render(db.backend.store)).decode()
        return float(re.findall(r'rillfold_archive_lag_seconds{stream="s"} (.+)', page)[0])

    async with rillfold.open_async(":memory:", retry_s=0, background=False) as db:
        await db.streams.define("s", {"archive": {"to": str(place), "every": "90m"}})
        await db.streams.send("s", events(1, 5))
        shutil.rmtree(place)
        place.touch()
        assert [await lag_after_an_hour() for _ in range(3)] == [0, 3600, 7200]
        place.unlink()
        assert await lag_after_an_hour() == 0


def test_a_place_that_will_not_do_is_refused_and_nothing_is_defined(tmp_path, place):
    (place / "s").mkdir(parents=True)
    (place / "s/other.parquet").touch()
    (tmp_path / "file").touch()
    with rillfold.open(":memory:", retry_s=0) as db:
        for archive, error, words in [
            (str(place), Conflict, "has files already"),
            (str(tmp_path / "file"), Unavailable, "Not a directory"),
            ("ftp://a/b", Invalid, "not ftp://"),
            ("", Invalid, "not a place"),
            ({"to": "a", "evry": "1h"}, Invalid, "'every'"),
            ({"to": "a", "every": "soon"}, Invalid, "archive.every"),
            ({"to": "a", "columns": {"x": "date"}}, Invalid, "date"),
        ]:
            with pytest.raises(error, match=words):
                db.streams.define("s", COUNT | {"archive": archive})
        assert db.streams.list() == []


@pytest.mark.slow
def test_racing_writers_archive_each_event_once(db, tmp_path, place):
    db.streams.define("s", {"time": "t", "archive": str(place)})

    def write(seed):
        with rillfold.open(tmp_path / "store", background=False) as own:
            for turn in range(10):
                own.streams.send("s", events((seed * 10) + turn, 5))
                own.streams.wait("s")

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(3)))
    assert archived(place / "s") == as_archived(e for seed in range(30) for e in events(seed, 5))


DYING_WRITER = """
import os, signal, sys
import rillfold
from rillfold.streams.archive import archiver

archiver.SEGMENT_BYTES = 1_000_000
steps = int(sys.argv[2])

def fatal(real):
    def call(*args):
        global steps
        if (steps := steps - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*args)
    return call

os.fsync = fatal(os.fsync)
with rillfold.open(sys.argv[1], background=False) as db:
    db.streams.wait("wiki")
"""


@pytest.mark.slow
def test_duckdb_gets_the_known_answers_from_an_archive_written_under_kills(
    db, tmp_path, place, monkeypatch
):
    """Each writer is killed just before or just after one of its files appears."""
    sent, rng, kills = list(map(json.loads, wikipedia.lines(shuffled=True))), random.Random(0), 0
    db.streams.define("wiki", {"time": "time", "archive": str(place)} | BRIEF)
    for start in [*range(0, len(sent), 1000), 5000, 0]:
        db.streams.send("wiki", sent[start : start + 1000], idempotency_key=str(start))
    while True:
        arguments = [
            sys.executable,
            "-c",
            DYING_WRITER,
            tmp_path / "store",
            str(rng.randint(3, 14)),
        ]
        if (status := subprocess.run(arguments, cwd=ROOT, timeout=120).returncode) == 0:
            break
        assert status == -9
        kills += 1
        twice = "SELECT 1 FROM events GROUP BY time, page, user, channel HAVING count(*) > 1"
        assert sql(place / "wiki", twice) == []
    assert kills >= 5

    totals = """count(*), sum(added), sum(deleted), count(DISTINCT user), count(DISTINCT page),
        count(DISTINCT channel), count_if(delta < 0), count_if(countryName IS NULL),
        count_if(channel = '#en.wikipedia'), count(DISTINCT day)"""
    known = (39_244, 9_385_573, 394_298, 10_531, 35_143, 51, 6891, 35_445, 11_549, 1)
    assert sql(place / "wiki", f"SELECT {totals} FROM events") == [known]

    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    expire_log(db, "wiki")
    assert {part.kind: part.bytes for part in db.streams.usage("wiki").parts}["log"] == 0
    assert not list(place.glob(".*")), "drafts of killed writers"
    db.streams.define("wiki", wikipedia.DEFINITION | {"archive": str(place)} | BRIEF)
    wikipedia.check_known_answers(wikipedia.python_query(db, "wiki"))
