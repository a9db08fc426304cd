"""What is particular to the SQLite files."""

import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

import rillfold
from rillfold import Invalid, Unavailable, Unreadable
from rillfold.engines.sqlite import open_sqlite
from rillfold.sqlite import Database


@pytest.fixture
async def database(tmp_path):
    opened = await Database.open(tmp_path / "t.db", "CREATE TABLE t (n UNIQUE)", 1, durable=True)
    yield opened
    await opened.close()


def insert(n):
    return lambda connection: connection.execute("INSERT INTO t VALUES (?)", (n,)).rowcount


def query(sql):
    return lambda connection: connection.execute(sql).fetchall()


async def test_concurrent_writes_share_one_synced_commit(database):
    statements = []
    await database.write(lambda connection: connection.set_trace_callback(statements.append))
    statements.clear()
    await asyncio.gather(*(database.write(insert(n)) for n in range(100)))
    assert statements.count("COMMIT") == 1
    assert await database.write(query("PRAGMA synchronous")) == [(2,)]


async def test_one_failing_write_does_not_fail_its_group(database):
    writes = (database.write(insert(n)) for n in (1, 1, 2))
    first, second, third = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, type(second), third) == (1, sqlite3.IntegrityError, 1)


async def test_a_long_read_and_a_waiting_write_leave_the_loop_free(database, tmp_path):
    count = "WITH c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 2e6) SELECT max(n) FROM c"
    with closing(sqlite3.connect(tmp_path / "t.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        writing = asyncio.ensure_future(database.write(insert(1)))
        reading = asyncio.ensure_future(database.read(query(count)))
        await asyncio.sleep(0)
        assert not reading.done()
        assert await reading == [(2_000_000,)]
        assert not writing.done()
    assert await writing == 1


async def test_a_full_disk_is_a_clear_error_and_loses_nothing(database):
    await database.write(insert(1))
    await database.write(query("PRAGMA max_page_count = 20"))
    with pytest.raises(Unavailable, match="disk is full"):
        await database.write(insert(os.urandom(10**6)))
    await database.write(insert(2))
    assert await database.read(query("SELECT n FROM t")) == [(1,), (2,)]


async def test_large_values_go_with_their_cells_and_give_their_space_back(tmp_path):
    engine = await open_sqlite(tmp_path)
    for stamp in (1, 3, 2):
        await engine.rows.write("s", [(b"k", b"%d" % n, stamp, bytes(10**5), 0) for n in range(20)])
    await engine.rows.write("s", [(b"k", b"0", 4, None, 0)])
    with closing(sqlite3.connect(tmp_path / "store.db")) as file:
        assert file.execute("SELECT count(*) FROM large_values").fetchall() == [(19,)]
    await engine.rows.drop("s", [b"k"])
    await engine.close()
    assert (tmp_path / "store.db").stat().st_size < 200_000


@pytest.mark.parametrize("name", ["store.db", "log.db"])
def test_a_newer_format_is_refused(tmp_path, name):
    rillfold.open(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / name)) as file:
        file.execute("PRAGMA user_version = 2")
    with pytest.raises(Unreadable, match="format version 2"):
        rillfold.open(tmp_path)


def test_other_files_are_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as file:
        file.execute("CREATE TABLE theirs (n)")
    with pytest.raises(Unreadable, match="not a Rillfold file"):
        rillfold.open(tmp_path)
    (tmp_path / "store.db").write_bytes(b"not a database" * 100)
    with pytest.raises(Unreadable, match="damaged"):
        rillfold.open(tmp_path)
    with pytest.raises(Invalid, match="it is a file"):
        rillfold.open(tmp_path / "store.db")
