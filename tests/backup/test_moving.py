"""A store that moves from engine to engine, beside one that stays where it is."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rillfold
from rillfold.backup.file import reading
from rillfold.backup.frames import Records
from rillfold.streams.records import Batch
from tests.support import moving
from tests.support.cassandra import fresh_name
from tests.support.kafka import Operator
from tests.support.server import run


def grow_and_load(db, file, stop):
    """The file has the rows of every earlier stop, which must not count again."""
    rows = [event for n in range(stop + 1) for event in moving.events(1000 + 10 * n, 10)]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    for stream in ("plays", "orders"):
        assert db.streams.load(stream, file).accepted == 10


def tour(stops, tmp_path):
    """Moves through each (store, log), and returns the partitions of a stream at each."""
    path, partitions = tmp_path / "backup", []
    with rillfold.open(":memory:", background=False) as twin:
        moving.begin(twin)
        for stop, (store, log) in enumerate(stops):
            with rillfold.open(store, log=log, background=False) as db:
                if stop:
                    assert not db.restore(path).warnings
                    assert moving.answers(db) == moving.answers(twin)
                else:
                    moving.begin(db)
                for each in (db, twin):
                    if stop:
                        by = ["track", "user"][: 1 + stop % 2]
                        rebuilt = moving.with_metric(moving.PLAYS, "new", aggregate="count", by=by)
                        each.streams.define("plays", rebuilt)
                    grow_and_load(each, tmp_path / "grown.jsonl", stop)
                    moving.live_on(each, stop)
                assert not db.backup(path).warnings
                assert moving.answers(db) == moving.answers(twin)

                plays = db.stats.query("plays", "new" if stop else "plays")
                assert (plays.rows[0].value, plays.complete_from) == (60 * (stop + 1), None)
                assert db.stats.query("orders", "orders").rows[0].value == 50 * (stop + 1)
                streams = db._bridge.database.backend.store.streams
                partitions.append(db._bridge.run(streams.get("orders")).partitions)
    return partitions


@pytest.mark.slow
def test_through_cassandra_and_a_farm_and_back(cassandra, kafka, start_farm, tmp_path):
    log = kafka.url() + "?partitions=3"
    stops = [
        (tmp_path / "first", None),
        (cassandra.url(fresh_name()), log),
        (tmp_path / "second", None),
        (start_farm().url(), log),
        (tmp_path / "third", None),
    ]
    assert tour(stops, tmp_path) == [1, 3, 3, 3, 3]


@pytest.mark.slow
def test_out_of_cassandra_while_it_takes_and_folds_events(cassandra, kafka, db, tmp_path):
    store, log = cassandra.url(fresh_name()), kafka.url() + "?partitions=3"
    batches, enough = [], threading.Event()
    with rillfold.open(":memory:", background=False) as first:
        first.records.define("users", unique=["name"], search=["name"], group="team")
        users = [({"name": f"ann{n}", "team": f"t{n}"}, str(n)) for n in range(40)]
        first.records.create_many("users", users)
        first.records.delete("users", "1")
        first.backup(tmp_path / "backup")
        listed = first.records.list("users", limit=50)

    def check_users(db):
        assert db.records.list("users", limit=50) == listed
        assert [user.id for user in db.records.search("users", "ann39", wait=True).records] == [
            "39"
        ]
        with pytest.raises(rillfold.Conflict):
            db.records.create("users", {"name": "ann2", "team": "other"})

    with rillfold.open(store, log=log, search=tmp_path) as busy, ThreadPoolExecutor(1) as pool:
        assert not busy.restore(tmp_path / "backup").warnings
        check_users(busy)
        busy.streams.define("plays", moving.PLAYS)

        def send():
            batches.append(batch := moving.events(10 * len(batches), 10))
            busy.streams.send("plays", batch, idempotency_key=str(batch[0]["n"]))

        def keep_sending():
            while not enough.wait(0.02):
                send()

        for _ in range(5):
            send()
        busy.streams.wait("plays")
        sending = pool.submit(keep_sending)
        try:
            busy.backup(tmp_path / "backup")
        finally:
            enough.set()
        sending.result()
        db.restore(tmp_path / "backup")
        check_users(db)
        assert moving.totals(db, "plays", "plays", "user").total() >= 50
        for batch in batches:
            db.streams.send("plays", batch, idempotency_key=str(batch[0]["n"]))
        for metric, by in [("plays", "user"), ("sum", "track")]:
            assert moving.totals(db, "plays", metric, by) == moving.totals(
                busy, "plays", metric, by
            )


@pytest.mark.slow
async def test_a_users_topic_is_read_on_from_where_the_backup_had_got_to(kafka, path, monkeypatch):
    operator = Operator(kafka)
    topic = operator.create()
    definition = {"source": topic, "metrics": {"n": {"aggregate": "count"}}}

    async def produce_and_fold(db):
        operator.produce(topic, [{}, b"bad", {}])
        await db.streams.wait("s")

    async def state(db):
        letters = await db.streams.dead_letters("s")
        count = (await db.stats.query("s", "n")).rows[0].value
        return count, letters.count, sorted(letter.offset for letter in letters.letters)

    async with rillfold.open_async(":memory:", log=kafka.url(), background=False) as source:
        await source.streams.define("s", definition)
        await produce_and_fold(source)
        rows = source.backend.store.engine.rows

        async def scan(space, cursor, real=rows.scan):
            """More is folded between the scan of the dead letters and that of their tally."""
            page = await real(space, cursor)
            if space != "streams":
                return page
            await produce_and_fold(source)
            tallies = [cell for cell in (await real(space)).items if b"tallies" in cell[0]]
            return page._replace(items=[*page.items, *tallies])

        monkeypatch.setattr(rows, "scan", scan)
        assert (await source.backup(path)).log_records == 0
        expected = await state(source)
        assert expected == (4, 2, [1, 4])
    async with rillfold.open_async(":memory:", log=kafka.url(), background=False) as target:
        assert not (await target.restore(path)).warnings
        await target.streams.wait("s")
        assert await state(target) == expected
    async with rillfold.open_async(":memory:", background=False) as offline:
        [warning] = (await offline.restore(path)).warnings
        assert "stands still" in warning and "--log" in warning
        assert (await offline.stats.query("s", "n")).rows[0].value == 2


@pytest.mark.slow
def test_a_killed_restore_is_run_again(db, tmp_path):
    moving.begin(db)
    moving.live_on(db, 0)
    db.backup(path := tmp_path / "backup")
    (tmp_path / "dying.py").write_text(
        "import os\n"
        "from rillfold.streams.folder import Folder\n"
        f"Folder.firsts = lambda *_: os.kill(os.getpid(), {signal.SIGKILL:d})\n"
    )
    store = tmp_path / "new"
    done = run("restore", path, "--store", store, "--plugin", "dying", check=False, cwd=tmp_path)
    assert done.returncode == -signal.SIGKILL
    with rillfold.open(store, background=False) as new:
        assert not new.streams.list()
        new.restore(path)
        assert moving.answers(new) == moving.answers(db)


@pytest.mark.slow
def test_erased_events_that_kafka_still_has_stay_out_of_a_backup(kafka, start_farm, path):
    def users():
        with reading(path) as file:
            records = [r for f in file.frames() if isinstance(f, Records) for r in f.items]
        lines = b"\n".join(Batch.decode(record.payload).body for record in records).split()
        return {event["user"] for event in map(json.loads, lines) if event}

    with rillfold.open(start_farm((1,)).url(), log=kafka.url() + "?partitions=1") as db:
        db.streams.define("plays", {"metrics": {"plays": {"aggregate": "count"}}})
        db.streams.send("plays", [{"user": "ann"}, {"user": "bo"}])
        db.backup(path)
        assert users() == {"ann", "bo"}
        db.streams.erase("plays", where={"user": "ann"})
        db.backup(path)
    assert users() == {"bo"}
    with rillfold.open(":memory:", background=False) as db:
        db.restore(path)
        db.streams.define("plays", {"metrics": {"plays": {"aggregate": "count", "by": ["user"]}}})
        assert [row.value for row in db.stats.query("plays", "plays", by=["user"]).rows] == [1]
