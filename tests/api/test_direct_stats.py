"""Stats with no definition."""

import asyncio
import subprocess
import sys
import uuid

import pytest

import rillfold
from rillfold import Conflict, Invalid, TooLarge, Unavailable
from rillfold.api import buffer
from rillfold.drill.proxy import FaultProxy


def table(db, *arguments, **query):
    rows = db.stats.query(*arguments, **query).rows
    return {tuple(row.tags.values()): row.value for row in rows}


def test_counting_uniques_and_observing(db):
    db.stats.count("hits")
    db.stats.count("hits", 2, tags={"page": "/"})
    for user in ("a", 7, "7", uuid.UUID(int=1)):
        db.stats.unique("users", user)
    for ms in (10, 30):
        db.stats.observe("latency", ms, tags={"ok": True}, time="2026-01-01T00:00:00Z")
    assert table(db, "hits", by=["page"]) == {(None,): 1, ("/",): 2}
    assert table(db, "users") == {(): 3}
    assert table(db, "latency", "mean", where={"ok": True}, stop="2026-01-02") == {(): 20}
    with pytest.raises(Invalid, match=r"Name a metric.*quantiles"):
        db.stats.query("latency")


def test_a_new_tag_keeps_what_was_counted_before(db):
    db.stats.count("hits", tags={"a": 1})
    db.stats.flush()
    db.stats.count("hits", tags={"b": 2})
    assert table(db, "hits", by=["a", "b"]) == {(None, "2"): 1, ("1", None): 1}


async def test_writers_with_different_tags_agree(tmp_path):
    async def write(tag):
        async with rillfold.open_async(tmp_path) as db:
            await db.stats.count("hits", tags={tag: 1})

    await asyncio.gather(*map(write, "abcd"))
    async with rillfold.open_async(tmp_path) as db:
        rows = (await db.stats.query("hits", by=list("abcd"))).rows
    assert [row.value for row in rows] == [1] * 4


@pytest.mark.parametrize(
    "record",
    [
        lambda stats: stats.observe("s", float("nan")),
        lambda stats: stats.observe("s", "12"),
        lambda stats: stats.observe("s", None),
        lambda stats: stats.count("s", True),
        lambda stats: stats.unique("s", None),
        lambda stats: stats.count("no good"),
        lambda stats: stats.count("s", tags={"a": [1]}),
        lambda stats: stats.count("s", tags={"@time": 1}),
        lambda stats: stats.count("s", time="soon"),
    ],
)
def test_a_bad_sample_is_refused_at_the_call(db, record):
    with pytest.raises(Invalid):
        record(db.stats)
    db.stats.flush()
    assert db.streams.list() == []


def test_tag_names_have_a_limit(db):
    with pytest.raises(TooLarge, match="8 tag names"):
        for n in range(9):
            db.stats.count("s", tags={f"t{n}": 1})
    assert table(db, "s") == {(): 8}


def test_samples_do_not_replace_a_definition(db):
    db.streams.define("s", {"metrics": {"m": {"aggregate": "count"}}})
    db.stats.count("s")
    db.stats.count("other")
    with pytest.raises(Conflict, match="definition of its own"):
        db.stats.flush()
    assert table(db, "other") == {(): 1}


def test_the_buffer_outlasts_an_outage_and_refuses_when_full(server, monkeypatch):
    monkeypatch.setattr(buffer, "BUFFER_SAMPLES", 5)
    name = uuid.uuid4().hex
    with (
        FaultProxy(server.port) as proxy,
        rillfold.open(f"http://{proxy.address}", retry_s=0) as db,
    ):
        proxy.refuse()
        for _ in range(5):
            db.stats.count(name)
        with pytest.raises(Unavailable):
            db.stats.count(name)
        proxy.heal()
        db.stats.count(name)
        assert table(db, name) == {(): 6}


@pytest.mark.parametrize(
    "program",
    [
        "db = rillfold.open(store); [db.stats.count(name) for _ in range(3000)]",
        "async def main():\n"
        "    db = await rillfold.open_async(store)\n"
        "    await db.stats.count(name, 3000)\n"
        "asyncio.run(main())",
    ],
    ids=["blocking", "async"],
)
@pytest.mark.parametrize("place", ["store", "url"])
def test_samples_are_flushed_at_exit(server, program, place):
    name, store = uuid.uuid4().hex, getattr(server, place)
    code = f"import asyncio, rillfold\nname, store = {name!r}, {store!r}\n{program}"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
    with rillfold.open(store) as db:
        assert table(db, name) == {(): 3000}
