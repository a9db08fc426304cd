"""After `erase`, the value is in no file, and stays out."""

import asyncio
import itertools

import pytest

import rillfold
from rillfold import limits
from rillfold.errors import Invalid, TooLarge
from rillfold.logs.contract import Record
from rillfold.streams import sweeper
from rillfold.streams.archive.shelf import Shelf
from rillfold.streams.exclusions import Exclusions
from tests.support.archives import (
    USERS,
    VIEWS,
    answers,
    archived,
    as_archived,
    events,
    expire_log,
    traces,
)
from tests.support.stores import Crash, before_each_call

SECRET = "Zq7-xanthippe@example.org"
EVERYONE = [*USERS, SECRET]
COUNT = {"time": "t", "metrics": {"n": {"aggregate": "count", "by": ["user"]}}}


def others(sent):
    return [event for event in sent if event["user"] != SECRET]


def expected(sent):
    with rillfold.open(":memory:", background=False) as db:
        db.streams.define("s", VIEWS)
        db.streams.send("s", sent)
        return answers(db, users=EVERYONE)


@pytest.mark.slow
@pytest.mark.parametrize("expired", [False, True], ids=["from the log", "from the archive"])
def test_the_value_is_in_no_file_and_replays_stay_out(db, tmp_path, place, file_of, expired):
    folders = (tmp_path / "store", place)
    definition = VIEWS | {"id": "{user}/{k}", "archive": str(place)}
    definition |= {"retention": {"log": "1s"}} if expired else {}
    abandoned = {"old": {"aggregate": "count", "by": ["user", "x"]}}
    db.streams.define("s", definition | {"metrics": abandoned})
    loaded, sent = events(1, 400, EVERYONE), events(2, 20, EVERYONE)

    def play():
        db.streams.load("s", file_of("a.jsonl", loaded), again=True)
        for event in sent:
            db.streams.send("s", [event], idempotency_key=f"{event['user']}:{event['k']}")

    play()
    db.streams.define("s", definition)
    with rillfold.open(folders[0], background=False) as other, other.feeds.watch("all"):
        db.streams.send("s", late := events(3, 5, [SECRET]), wait=True)
        expire_log(db) if expired else db.streams.wait("s")
        found = traces(SECRET, *folders)
        assert {name.partition(".")[2] for name in found} >= {"db", "parquet", "zst"}

        erased = db.streams.erase("s", {"user": SECRET})
        assert traces(SECRET, *folders) == []
    everything = loaded + sent + late
    assert (erased.events, erased.done) == (len(everything) - len(others(everything)), True)

    play()
    db.streams.send("s", late)
    assert answers(db, users=EVERYONE) == expected(others(everything))
    assert archived(place / "s") == as_archived(others(everything))
    assert traces(SECRET, *folders) == []


def test_the_reply_lists_what_was_not_reached(db, place, file_of):
    db.streams.define("s", COUNT | {"archive": str(place / "former")})
    db.streams.define("s", COUNT | {"archive": str(place)})
    rows = [{"t": 0, "user": SECRET}, {"t": 0, "user": "bo", "text": f"Hello, {SECRET}!"}]
    db.streams.load("s", file_of(f"{SECRET}.jsonl", rows))
    (place / "s/copy.parquet").touch()
    assert [left.place for left in db.streams.erase("s", {"user": SECRET}).unreached] == [
        "Backups",
        "Copies of the archive",
        "1 file in the archive",
        f"The former archive in {place / 'former'}",
        "1 other event",
        "The files that were loaded",
        "The list of loads",
        "Data from elsewhere",
    ]


def test_a_value_matches_as_a_tag_does(db):
    db.streams.define("s", {"metrics": {"n": {"aggregate": "count", "by": ["actor.id"]}}})
    db.streams.send("s", [{"actor": {"id": id}} for id in (7, "7", 7.0, "007", 77, "é", None)])
    assert db.streams.erase("s", {"actor.id": [7, "é"]}).events == 4
    rows = db.stats.query("s", "n", by=["actor.id"]).rows
    assert {row.tags["actor.id"]: row.value for row in rows} == {"007": 1, "77": 1, None: 1}


def test_a_request_that_is_unclear_or_too_large_erases_nothing(db, monkeypatch):
    db.streams.define("s", COUNT)
    db.streams.send("s", events(1, 10))
    for where in ({}, {"user": "ann", "x": 1}, {"user": ""}, {"user": None}, {"user": []}, "ann"):
        with pytest.raises(Invalid):
            db.streams.erase("s", where)
    for where in ({"": "ann"}, {1: "ann"}, {"user": {"a": 1}}, {"user": [["ann"]]}):
        with pytest.raises(Invalid):
            db.streams.erase("s", where)
    monkeypatch.setattr(limits, "ERASED_VALUES", 1)
    with pytest.raises(TooLarge):
        db.streams.erase("s", {"user": ["ann", "bo"]})
    assert db.stats.query("s", "n").rows[0].value == 10


@pytest.mark.slow
async def test_an_erasure_that_is_cut_short_is_finished_by_the_next_sweep(tmp_path, monkeypatch):
    sent = events(1, 20, EVERYONE)
    for steps in itertools.count(2, 5):  # The first write records what was asked.
        folder, left = tmp_path / str(steps), steps

        async def count_down(kind, method, space):
            nonlocal left
            if method in ("write", "drop") and (left := left - 1) == 0:
                raise Crash

        async with rillfold.open_async(folder / "store", background=False) as db:
            await db.streams.define("s", COUNT | {"archive": str(folder / "archive")})
            await db.streams.send("s", sent)
            await db.streams.wait("s")
            before_each_call(monkeypatch, db.backend.store.engine, count_down)
            try:
                await db.streams.erase("s", {"user": SECRET})
                break
            except Crash:
                await db.streams.sweep()
            assert traces(SECRET, folder) == [], steps
            assert archived(folder / "archive/s") == as_archived(others(sent))
            assert (await db.stats.query("s", "n")).rows[0].value == len(others(sent))
    assert steps > 10


@pytest.mark.slow
@pytest.mark.parametrize("dies", [False, True], ids=["and goes on", "and dies"])
async def test_a_writer_that_an_erasure_overtakes(adb, tmp_path, place, monkeypatch, dies):
    """It has read the log before the erasure, and writes to the log and the archive after it."""
    await adb.streams.define("s", COUNT | {"archive": str(place)})
    await adb.streams.send("s", sent := events(1, 20, EVERYONE))
    stalled, resumed, save = asyncio.Event(), asyncio.Event(), Shelf.save

    async def stall(*arguments):
        monkeypatch.setattr(Shelf, "save", save)
        stalled.set()
        await resumed.wait()
        await save(*arguments)
        if dies:
            raise Crash

    monkeypatch.setattr(Shelf, "save", stall)
    async with rillfold.open_async(tmp_path / "store", background=False) as slow:
        streams = slow.backend.store.streams
        before, waiting = await streams.get("s"), asyncio.create_task(slow.streams.wait("s"))
        await stalled.wait()
        await adb.streams.erase("s", {"user": SECRET})
        resumed.set()
        await asyncio.gather(waiting, return_exceptions=dies)
        assert bool(traces(SECRET, place)) == dies
        late = b'{"t": 0, "user": "%s"}' % SECRET.encode()
        await streams.send(before, late, "application/x-ndjson", None)
    assert (await adb.stats.query("s", "n")).rows[0].value == len(others(sent))
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    await adb.streams.sweep()
    assert traces(SECRET, tmp_path) == []
    assert archived(place / "s") == as_archived(others(sent))


async def test_a_query_that_an_erasure_overtakes_starts_over(adb, monkeypatch):
    await adb.streams.define("s", COUNT)
    await adb.streams.send("s", sent := events(1, 20, EVERYONE), wait=True)
    due = True

    async def erase_first(kind, method, space):
        nonlocal due
        if due and space == "stats":
            due = False
            await adb.streams.erase("s", {"user": SECRET})

    before_each_call(monkeypatch, adb.backend.store.engine, erase_first)
    assert (await adb.stats.query("s", "n")).rows[0].value == len(others(sent))
    assert not due


async def test_a_feed_read_that_an_erasure_overtakes_starts_over(adb, monkeypatch):
    await adb.streams.define("s", {"time": "t", "feeds": [{"feed": "all", "id": "{k}"}]})
    await adb.streams.send("s", sent := events(1, 20, EVERYONE), wait=True)
    due = True

    async def erase_first(kind, method, space):
        nonlocal due
        if due and (kind, space) == ("sets", "feeds"):
            due = False
            await adb.streams.erase("s", {"user": SECRET})

    before_each_call(monkeypatch, adb.backend.store.engine, erase_first)
    assert len((await adb.feeds.read("all", limit=50)).items) == len(others(sent))
    assert not due


@pytest.mark.parametrize(
    ("payload", "goes"),
    [
        (rb'{"user": "Jos\u00e9", "bio": "cut \ud83d"}', True),
        (rb'{"bio": "5\" tall", "user": "a\/\"b\"", ', True),
        (b"No mailbox for ann@example.org.", True),
        (rb'{"user": "Jos\u00e9e", "bio": "\ud83d"}', False),
        (b"No mailbox for joann@example.org.", False),
    ],
)
def test_a_record_that_is_not_json_goes_however_it_spells_the_value(payload, goes):
    blank = Exclusions()
    rule = blank.widened([], {"user": map(blank.hash, ["José", 'a/"b"', "ann@example.org"])})
    assert (rule.strike_record(Record(0, 0, payload), foreign=True) is None) == goes


def test_a_mistyped_field_is_not_taken_for_an_erasure(db):
    db.streams.define("s", COUNT)
    db.streams.send("s", [{"t": 0, "user": "ann", "email": SECRET}, {"t": 0, "user": "bo"}])
    with pytest.raises(Invalid, match=r"No event of 's' has a field 'emial'.*1 event"):
        db.streams.erase("s", {"emial": SECRET})
    assert [db.streams.erase("s", {"email": SECRET}).events for _ in range(2)] == [1, 0]
    assert db.streams.erase("s", {"phone": "555-0100"}).events == 0
