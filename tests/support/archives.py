"""Reading an archive as a warehouse would, and looking for a value in files."""

import random
import re
import sqlite3
from compression import zstd
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import duckdb
import pyarrow.parquet as pq

from rillfold.streams import sweeper
from rillfold.times import SECOND, now_us
from tests.support.paging import all_items

USERS = ["ann", "bo", "cy", "di"]
DAY_S = 86_400
ZSTD_MAGIC = bytes.fromhex("28b52ffd")
VIEWS = {
    "time": "t",
    "metrics": {
        "n": {"aggregate": "count", "by": ["user"]},
        "sum": {"aggregate": "sum", "field": "x", "by": ["user"]},
        "users": {"aggregate": "unique", "field": "user"},
        "busiest": {"aggregate": "top", "field": "user"},
        "largest": {"aggregate": "max", "field": "x"},
        "latest": {"aggregate": "last", "field": "user"},
    },
    "feeds": [{"feed": "user:{user}", "id": "{k}"}, {"feed": "all", "id": "{user}/{k}"}],
    "series": {"points": {"key": "{user}", "id": "{k}"}},
}


def events(seed, count, users=USERS, keys=10**9):
    rng = random.Random(seed)
    return [
        {
            "t": rng.randrange(3 * DAY_S),
            "k": rng.randrange(keys),
            "user": rng.choice(users),
            "x": rng.randrange(100),
        }
        for _ in range(count)
    ]


def sql(folder, query):
    """`events` is the archive in a stream's folder."""
    if not any(Path(folder).glob("day=*/*.parquet")):
        return []
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as warehouse:
        files = f"read_parquet('{folder}/day=*/*.parquet', union_by_name = true)"
        return warehouse.sql(f"WITH events AS (FROM {files}) {query}").fetchall()


def archived(folder):
    """Each event with its day, in order."""
    return sorted(
        (row["t"], row["k"], row["user"], row["x"], file.parent.name)
        for file in Path(folder).glob("day=*/*.parquet")
        for row in pq.ParquetFile(file).read().to_pylist()
    )


def as_archived(sent):
    return sorted(
        (e["t"], e["k"], e["user"], e["x"], f"day=1970-01-0{1 + e['t'] // DAY_S}") for e in sent
    )


def answers(db, stream="s", users=USERS):
    """All that a stream with `VIEWS` can be asked."""
    db.streams.wait(stream)
    found = {}
    for metric, rule in VIEWS["metrics"].items():
        for every in (None, "day"):
            answer = db.stats.query(stream, metric, every=every, by=rule.get("by", []))
            found[metric, every] = (answer.rows, answer.complete_from, answer.skipped)
    for feed in ("all", *(f"user:{user}" for user in users)):
        found[feed] = all_items(db.feeds, feed)
    for user in users:
        found[user] = db.series.read("points", user, stream=stream, limit=1000).points
    return found


def expire_log(db, stream="s"):
    """For a stream with `retention.log = "1s"`."""
    db.streams.wait(stream)
    with patch.object(sweeper, "now_us", lambda: now_us() + 2 * SECOND):
        db.streams.sweep()


def traces(text, *folders):
    """The files that have some text: as it is, in any zstd frame, or in a Parquet column."""
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    return sorted(
        file.name
        for file in files
        if text in str(file)
        or any(_holds(content, text.encode()) for content in _contents(file))
        or (file.suffix == ".parquet" and text in str(pq.ParquetFile(file).read().to_pydict()))
    )


def _contents(file):
    """A long value lies in pieces in a SQLite file, so each is also read whole."""
    yield file.read_bytes()
    if file.suffix == ".db":
        with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as connection:
            for (table,) in connection.execute("SELECT name FROM sqlite_schema WHERE type='table'"):
                for row in connection.execute(f"SELECT * FROM {table}"):
                    yield from (value for value in row if isinstance(value, bytes))


def _holds(content, needle):
    if needle in content:
        return True
    for frame in re.finditer(re.escape(ZSTD_MAGIC), content):
        with suppress(zstd.ZstdError):
            if _holds(zstd.ZstdDecompressor().decompress(content[frame.start() :]), needle):
                return True
    return False
