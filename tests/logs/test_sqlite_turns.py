"""No commit on a SQLite file may race a checkpoint on another connection."""

import fcntl

import pytest

from rillfold import Unavailable, sqlite
from rillfold.sqlite import Database


def is_taken(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.fixture
async def database(tmp_path):
    opened = await Database.open(tmp_path / "t.db", "CREATE TABLE t (n)", 1, durable=False)
    yield opened
    await opened.close()


async def test_the_turn_covers_commits_and_checkpoints(database, tmp_path):
    lock, taken = tmp_path / "t.db-lock", {}

    def trace(statement):
        taken[statement] = is_taken(lock)

    await database.write(lambda connection: connection.set_trace_callback(trace))
    await database.compact(thorough=False)
    assert taken["COMMIT"] and taken["PRAGMA wal_checkpoint(TRUNCATE)"]
    assert not is_taken(lock)


async def test_a_write_waits_only_so_long_for_its_turn(database, tmp_path, monkeypatch):
    def insert(connection):
        return connection.execute("INSERT INTO t VALUES (1) RETURNING rowid").fetchall()

    monkeypatch.setattr(sqlite, "LOCK_WAIT_S", 0.01)
    with (tmp_path / "t.db-lock").open() as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        with pytest.raises(Unavailable, match="locked"):
            await database.write(insert)
    assert await database.write(insert) == [(1,)]
