"""On other engines, logs and places, and through a backup."""

import asyncio
import json

import pytest

import rillfold
from rillfold.cold.locations import open_place
from rillfold.cold.prefixed import Prefixed
from rillfold.cold.service import Cold
from rillfold.errors import Unsupported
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
from tests.support.cassandra import fresh_name
from tests.support.kafka import Operator

pytestmark = pytest.mark.slow

SECRET = "Zq7-xanthippe"
EVERYONE = [*USERS, SECRET]
BRIEF = {"retention": {"log": "1s"}}
OLD, MISTAKE, NEW = (events(seed, 40, EVERYONE) for seed in range(3))
LEFT = [event for event in OLD + NEW if event["user"] != SECRET]


@pytest.fixture(scope="module")
def right_answers():
    with rillfold.open(":memory:", background=False) as db:
        db.streams.define("s", VIEWS)
        db.streams.send("s", LEFT)
        return answers(db, users=EVERYONE)


def live_through(db, place, file_of):
    """Views are added, a load is undone and a person erased, all after the log has expired."""
    db.streams.define("s", {"time": "t", "archive": str(place)} | BRIEF)
    db.streams.send("s", OLD, idempotency_key="old")
    db.streams.load("s", path := file_of("mistake.jsonl", MISTAKE))
    expire_log(db)
    db.streams.define("s", VIEWS | {"archive": str(place)})
    db.streams.send("s", NEW)
    db.streams.unload("s", path)
    erased = db.streams.erase("s", {"user": SECRET})
    assert (erased.events, erased.done) == (len(OLD + NEW) - len(LEFT), True)
    db.streams.send("s", OLD, idempotency_key="old")
    return [left.place for left in erased.unreached]


def download(place, folder):
    async def read():
        return {name: await place.read(name) async for name, _ in place.list()}

    for name, content in asyncio.run(read()).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def test_in_an_object_store(db, s3, place, file_of, right_answers):
    live_through(db, url := s3.url(), file_of)
    assert answers(db, users=EVERYONE) == right_answers
    download(open_place(url), place)
    assert (archived(place / "s"), traces(SECRET, place)) == (as_archived(LEFT), [])


def test_in_cold_storage(tmp_path, place, file_of, right_answers):
    sites = [str(tmp_path / "sites" / name) for name in "abc"]
    with rillfold.open(tmp_path / "store", sites=sites, background=False) as db:
        live_through(db, "cold://events", file_of)
        assert answers(db, users=EVERYONE) == right_answers
    download(Prefixed(Cold(sites), "events"), place)
    assert (archived(place / "s"), traces(SECRET, place)) == (as_archived(LEFT), [])
    assert traces(SECRET, tmp_path / "sites") == []


def test_on_cassandra_with_kafka(cassandra, kafka, tmp_path, place, file_of, right_answers):
    log = f"{kafka.url()}?prefix={fresh_name()}&timeout=20"
    with rillfold.open(cassandra.url(), log=log, background=False) as db:
        unreached = live_through(db, place, file_of)
        assert {"Kafka: the stream's log", "The engine's own files"} <= set(unreached)
        assert answers(db, users=EVERYONE) == right_answers
        assert (archived(place / "s"), traces(SECRET, place)) == (as_archived(LEFT), [])
        assert all(part.bytes for part in db.streams.usage("s").parts if part.kind == "metric")


def test_a_farm_says_why_it_cannot_archive(shared_farm, kafka, place):
    db = rillfold.open(shared_farm.url(), log=kafka.url(), background=False)
    with db, pytest.raises(Unsupported, match="archive"):
        db.streams.define("unarchived", {"archive": str(place)})


def test_erasing_from_a_users_topic_reaches_its_dead_letters(kafka, tmp_path, place):
    operator = Operator(kafka)
    topic = operator.create()
    bad = [{"t": "never", "user": SECRET}, b'{"user": "%s", ' % SECRET.encode(), b"hello"]
    operator.produce(topic, [*OLD, *bad, *NEW])
    with rillfold.open(tmp_path / "store", log=kafka.url(), background=False) as db:
        db.streams.define("s", VIEWS | {"source": topic, "archive": str(place)})
        db.streams.define("own", VIEWS)
        db.streams.send("own", OLD)
        db.streams.wait("s")
        assert db.streams.dead_letters("s").count == 3
        db.streams.erase("own", {"user": SECRET})
        assert db.streams.erase("s", {"user": SECRET}).unreached[0].place.endswith(topic)
        operator.produce(topic, [json.dumps(bad[0]).encode(), *events(4, 2, [SECRET])])
        db.streams.wait("s")
        assert [letter.text for letter in db.streams.dead_letters("s").letters] == ["hello"]
        assert archived(place / "s") == as_archived(LEFT)
        assert traces(SECRET, tmp_path) == []


def test_a_backup_carries_the_archive_and_what_was_undone(
    db, tmp_path, place, file_of, right_answers
):
    live_through(db, place, file_of)
    db.backup(tmp_path / "backup")
    with rillfold.open(tmp_path / "restored", background=False) as restored:
        restored.restore(tmp_path / "backup")
        assert [load.unloaded for load in restored.streams.loads("s")] == [True]
        restored.streams.send("s", OLD, idempotency_key="old")
        restored.streams.send("s", events(4, 3, [SECRET]))
        assert answers(restored, users=EVERYONE) == right_answers
        assert archived(place / "s") == as_archived(LEFT)
        assert traces(SECRET, tmp_path / "restored", place) == []

        restored.streams.send("s", later := events(5, 10, ["bo"]))
        restored.streams.erase("s", {"user": "ann"})
        left = [event for event in LEFT + later if event["user"] != "ann"]
        assert restored.stats.query("s", "n").rows[0].value == len(left)
        assert archived(place / "s") == as_archived(left)
        assert traces('"ann"', tmp_path / "restored", place) == []


def test_a_restore_leaves_what_was_archived_after_its_backup(db, tmp_path, place):
    db.streams.define("s", VIEWS | {"archive": str(place)})
    db.streams.send("s", OLD)
    db.backup(tmp_path / "backup")
    db.streams.send("s", MISTAKE)
    db.streams.wait("s")
    with rillfold.open(tmp_path / "restored", background=False) as restored:
        restored.restore(tmp_path / "backup")
        restored.streams.send("s", NEW)
        restored.streams.wait("s")
        assert restored.stats.query("s", "n").rows[0].value == len(OLD + NEW)
    assert archived(place / "s") == as_archived(OLD + MISTAKE + NEW)
