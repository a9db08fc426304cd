"""Streams that read a user's own topic, on SQLite and a real broker."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

import rillfold
from rillfold import limits
from rillfold.errors import Conflict, Invalid, NotFound, Unavailable, Unsupported
from rillfold.operations.store import Store
from rillfold.stats.types import Query
from rillfold.streams import dead_letters, folder, runs, sweeper
from rillfold.streams.catalog import SPACE
from rillfold.streams.definition import parse_definition
from rillfold.streams.progress import Position, progress_cells
from tests.support.kafka import gauge, total, until
from tests.support.server import Server, run

pytestmark = pytest.mark.slow

METRICS = {"n": {"aggregate": "count"}, "sum": {"aggregate": "sum", "field": "x"}}


def reading(topic, **more):
    return {"source": topic, "metrics": METRICS, **more}


def events(*numbers):
    return [{"x": number} for number in numbers]


@pytest.fixture
def db(tmp_path, url):
    with rillfold.open(tmp_path / "store", log=url, background=False) as opened:
        yield opened


def test_a_topic_feeds_stats_and_feeds(db, operator):
    topic = operator.create(2)
    pretty = json.dumps({"x": 5, "user": "bo"}, indent=2).encode()
    operator.produce(topic, [{"x": 1, "user": "ann"}, pretty], timestamp=1_700_000_000_000)
    db.streams.define("s", reading(topic, feeds=[{"feed": "user:{user}", "id": "{x}"}]))
    operator.produce(topic, events(10, 20), partition=1)

    answer = db.stats.query("s", "sum", every="day")
    assert [row.value for row in answer.rows] == [6, 30]
    assert answer.rows[0].time == datetime(2023, 11, 14, tzinfo=UTC)
    assert (answer.lag, answer.complete_from, answer.rebuilding) == (0, None, False)
    db.streams.wait("s")
    assert [item.data for item in db.feeds.read("user:bo").items] == [{"x": 5, "user": "bo"}]


def test_unreadable_records_are_kept_with_their_reasons(db, operator, tmp_path, url):
    topic = operator.create(max_message_bytes=4 * 2**20)
    bad = [
        (b"hello", "is not valid JSON"),
        (b'{"x":', "is not valid JSON"),
        (b"1}", "is not a JSON object"),
        (b'{"x": 1} {"x": 1}', "is not valid JSON"),
        (b'{"x": 1}\n{"x": 1}', "is not valid JSON"),
        (b'{"x": NaN}', "is not valid JSON"),
        (b'[{"x": 1}]', "is not a JSON object"),
        (b'{"other": "\xff"}', "is not UTF-8"),
        (b'{"other": ' + b"[" * 1_000_000, "is nested too deep"),
        (None, "has no value"),
        (b'{"other": "%s"}' % (b"a" * limits.EVENT_BYTES), "is larger than"),
        (b'{"x": "many"}', "field 'x'"),
    ]
    operator.produce(topic, [{"x": 1}, *(value for value, _ in bad), {"x": 2}], timestamp=10**12)
    db.streams.define("s", reading(topic))

    assert (total(db, "s", "sum"), total(db, "s")) == (3, 3)
    assert [db.stats.query("s", metric).skipped for metric in METRICS] == [11, 12]
    found = db.streams.dead_letters("s")
    assert found.count == len(bad)
    for offset, (letter, (value, why)) in enumerate(zip(found.letters[::-1], bad, strict=True), 1):
        assert why in letter.reason
        assert (letter.partition, letter.offset, letter.size) == (0, offset, len(value or b""))
        assert len(letter.text) <= limits.DEAD_LETTER_BYTES
        assert letter.partly_read == (why == "field 'x'")
    assert found.letters[-1].text == "hello"
    assert db.streams.dead_letters("s", partition=1).count == 0
    with pytest.raises(Invalid, match="limit"):
        db.streams.dead_letters("s", limit=-1)
    shown = run("dead-letters", "s", "--store", tmp_path / "store", "--log", url)
    assert "is not UTF-8" in shown.stdout
    assert "12 dead letters" in shown.stderr


def test_only_the_latest_dead_letters_are_kept_but_all_are_counted(db, operator):
    topic, kept = operator.create(), limits.DEAD_LETTERS
    db.streams.define("s", reading(topic))
    for count in (kept + 50, 30):
        operator.produce(topic, [b"?"] * count)
        db.streams.wait("s")
    found = db.streams.dead_letters("s", limit=kept)
    assert found.count == kept + 80
    assert [letter.offset for letter in found.letters] == list(range(kept + 79, 79, -1))


def test_dead_letters_outlast_a_new_metric_but_not_a_corrected_reading(db, operator):
    topic = operator.create()
    operator.produce(topic, [{"at": "2026-01-01", "x": 1}, b"?"])
    db.streams.define("s", reading(topic, time="when"))
    db.streams.wait("s")
    assert db.streams.dead_letters("s").count == 2

    db.streams.define("s", reading(topic, time="at"))
    db.streams.wait("s")
    assert (total(db, "s"), db.streams.dead_letters("s").count) == (1, 1)

    operator.produce(topic, [{"at": "2026-01-01", "x": "many"}])
    more = {**METRICS, "again": {"aggregate": "count", "every": []}}
    db.streams.define("s", reading(topic, time="at", metrics=more))
    assert total(db, "s", "again") == 2  # It gets there first, and has no quarrel with `x`.
    assert db.streams.dead_letters("s").count == 2
    db.streams.wait("s")
    assert db.streams.dead_letters("s").count == 2


async def test_crashes_and_replays_change_no_total_and_no_letter(
    operator, url, tmp_path, monkeypatch
):
    chance, topic = random.Random(0), operator.create(2)
    truth = letters = 0
    for partition in range(2):
        ids = [chance.randrange(60) if chance.random() < 0.8 else None for _ in range(150)]
        values = [b"?" if n is None else {"id": n, "x": n} for n in ids]
        operator.produce(topic, values, partition)
        truth, letters = truth + sum(set(ids) - {None}), letters + ids.count(None)

    store = await Store.open(str(tmp_path), url)
    try:
        stream = await store.streams.define("s", parse_definition(reading(topic, id="{id}")))
        write, crashes = store.engine.rows.write, 0

        async def unsure_write(space, cells):
            if chance.random() < 0.12:
                await write(space, [cell for cell in cells if chance.random() < 0.5])
                raise Unavailable("The process died here.")
            await write(space, cells)

        monkeypatch.setattr(store.engine.rows, "write", unsure_write)
        monkeypatch.setattr(runs, "BATCH_ROWS", 7)
        while True:
            monkeypatch.setattr(folder, "FETCH_BYTES", chance.randrange(1000, 6000))
            try:
                await store.streams.settle(stream)
                break
            except Unavailable:
                crashes += 1
        monkeypatch.undo()

        assert crashes > 2
        [row] = (await store.streams.query("s", "sum", Query(), sketches=False)).rows
        found = await dead_letters.read(store.engine, stream, 1000)
        assert (row.value, found.count) == (truth, letters)
        assert len({(letter.partition, letter.offset) for letter in found.letters}) == letters
    finally:
        await store.close()


def test_transactions_leave_gaps_and_only_what_is_committed_counts(db, operator):
    topic = operator.create()
    db.streams.define("s", reading(topic))
    producer = operator.producer(transactional_id=topic)
    producer.init_transactions(60)
    for numbers, end in [((1, 2), "commit"), ((100, 200), "abort"), ((4,), "commit")] * 2:
        producer.begin_transaction()
        operator.produce(topic, events(*numbers), producer=producer)
        getattr(producer, f"{end}_transaction")(60)
    until(lambda: total(db, "s", "sum") == 14)

    producer.begin_transaction()
    operator.produce(topic, events(1000), producer=producer)
    operator.produce(topic, events(8))
    db.streams.wait("s")
    assert total(db, "s", "sum") == 14  # The 8 is behind a transaction that is still open.
    producer.abort_transaction(60)
    until(lambda: total(db, "s", "sum") == 22)
    answer = db.stats.query("s", "n")
    assert (answer.rows[0].value, answer.lag, answer.complete_from) == (7, 0, None)


def test_records_lost_to_retention_are_reported(db, operator):
    topic, day_ms = operator.create(retention_ms=-1), 86_400_000
    operator.produce(topic, events(1), timestamp=day_ms)
    db.streams.define("s", reading(topic))
    assert total(db, "s") == 1
    operator.expire(topic, 0, 1)
    assert db.stats.query("s", "sum").complete_from is None  # It had been folded.

    for day, number in enumerate((2, 4, 8), 2):
        operator.produce(topic, events(number), timestamp=day * day_ms)
    operator.expire(topic, 0, 3)
    answer = db.stats.query("s", "sum")
    assert (answer.rows[0].value, answer.complete_from) == (9, datetime(1970, 1, 5, tzinfo=UTC))
    with pytest.raises(Conflict, match="lose the history"):
        db.streams.define("s", reading(topic, timezone="Asia/Tokyo"))


def test_a_re_created_topic_adds_to_the_totals_and_is_reported(db, operator):
    topic = operator.create()
    operator.produce(topic, events(1, 2, 4))
    db.streams.define("s", reading(topic))
    assert total(db, "s", "sum") == 7
    db.streams.define(
        "s", reading(topic, metrics={**METRICS, "late": METRICS["sum"] | {"every": []}})
    )

    operator.delete(topic)
    answer = db.stats.query("s", "sum")
    assert (answer.rows[0].value, answer.lag) == (7, None)

    operator.create(2, topic)
    operator.produce(topic, events(8))
    db.streams.wait("s")
    answer = db.stats.query("s", "sum")
    assert (answer.rows[0].value, answer.lag) == (15, 0)
    assert datetime.now(UTC) - answer.complete_from < timedelta(minutes=5)
    assert not db.streams.get("s").rebuilding


def test_a_changed_source_is_a_rebuild(db, operator):
    first, second = operator.create(), operator.create()
    operator.produce(first, [{"id": 1, "x": 10}, b"?"])
    operator.produce(second, [{"id": 1, "x": 100}])
    db.streams.define("s", {"id": "{id}", "metrics": METRICS})
    db.streams.send("s", [{"id": 1, "x": 1}], wait=True)
    with pytest.raises(Conflict, match="another `source`"):
        db.streams.define("s", reading(first, id="{id}"))

    for source, expected, letters in ((first, 10, 1), (second, 100, 0), (None, 1, 0)):
        assert db.streams.define("s", reading(source, id="{id}"), force=True).rebuilding
        db.streams.wait("s")
        answer = db.stats.query("s", "sum")
        assert (answer.rows[0].value, answer.complete_from) == (expected, None)
        assert db.streams.dead_letters("s").count == letters


def test_a_users_topic_is_only_ever_read(db, operator, tmp_path, monkeypatch):
    topic = operator.create()
    operator.produce(topic, events(1))
    (file := tmp_path / "events.jsonl").write_text('{"x": 1}\n')
    db.streams.define("s", reading(topic))
    with pytest.raises(Invalid, match="Produce them to that topic"):
        db.streams.send("s", events(1))
    with pytest.raises(Invalid, match="Produce them to that topic"):
        db.streams.load("s", file)
    with pytest.raises(Invalid, match="never trims"):
        db.streams.define("s", reading(topic, retention={"log": "1d"}))
    with pytest.raises(Invalid, match="names a topic"):
        db.streams.define("t", reading("^user-.*"))
    with pytest.raises(NotFound, match="no topic 'absent'"):
        db.streams.define("t", reading("absent"))

    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    db.streams.drop("s")
    db.streams.sweep()
    db.streams.sweep()
    db.streams.define("s", reading(topic))
    assert total(db, "s") == 1


def test_a_folder_keeps_its_own_streams_with_or_without_kafka(tmp_path, url, operator, prefix):
    topic = operator.create()
    operator.produce(topic, events(1, 2))
    with rillfold.open(tmp_path, background=False) as db:
        db.streams.define("own", {"metrics": METRICS})
        db.streams.send("own", events(1))
        with pytest.raises(Unsupported, match="--log kafka://"):
            db.streams.define("s", reading(topic))
    with rillfold.open(tmp_path, log=url, background=False) as db:
        db.streams.send("own", events(2))
        db.streams.define("s", reading(topic))
        assert total(db, "s") == 2
    with rillfold.open(tmp_path) as db:
        assert total(db, "own") == 2
        answer = db.stats.query("s", "n")
        assert (answer.rows[0].value, answer.lag) == (2, None)
    assert not operator.topics(prefix)


def test_a_server_takes_up_added_partitions_by_itself(tmp_path, url, operator, prefix):
    topic = operator.create()
    with Server(tmp_path, "--log", url) as server, rillfold.open(server.url) as db:
        db.streams.define("s", reading(topic))
        until(lambda: operator.members(prefix) == [1])
        operator.widen(topic, 3)
        for partition in range(3):
            operator.produce(topic, [{"x": 1}, b"?"], partition)
        # Unlike a query of a folder, a scrape folds nothing.
        until(lambda: gauge(server, "rillfold_dead_letters", "s") == 3)
        assert operator.members(prefix) == [3]
        assert total(db, "s") == 3
        reply = server.request("GET", "/v1/streams/s/dead-letters?limit=1&partition=2").json
        assert (reply["count"], reply["letters"][0]["offset"]) == (1, 1)


async def test_a_partition_that_lost_its_end_is_reported(operator, url, tmp_path):
    topic = operator.create()
    operator.produce(topic, events(1, 2))
    store = await Store.open(str(tmp_path), url)
    try:
        stream = await store.streams.define("s", parse_definition(reading(topic)))
        [[extent]] = await store.log.extents([stream.input])
        for folded, reported in ((2, False), (5, True)):
            cells = progress_cells(
                stream.wanted.metrics["n"], extent.source, Position(folded), None
            )
            await store.engine.rows.write(SPACE, cells)
            await store.streams.background.fold_some()
            answer = await store.streams.query("s", "n", Query(), sketches=False)
            assert (answer.complete_from is not None) == reported
    finally:
        await store.close()
