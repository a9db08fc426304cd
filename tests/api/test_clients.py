"""The blocking and async APIs, local and remote."""

import inspect
import os
import sqlite3
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import make_dataclass

import numpy as np
import pytest

import rillfold
from rillfold import Invalid, NotFound, Unavailable
from rillfold.api.settings import Settings
from rillfold.drill.processes import free_port
from rillfold.drill.proxy import FaultProxy
from tests.support.paging import all_ids

COUNT = {"metrics": {"n": {"aggregate": "count", "by": ["tag"]}}}


def public(part):
    return {name: getattr(part, name) for name in dir(part) if not name.startswith("_")}


@pytest.mark.parametrize("part", ["feeds", "streams", "stats"])
async def test_both_apis_have_the_same_methods_signatures_and_docs(adb, part):
    with rillfold.open(":memory:") as db:
        twins = public(getattr(db, part))
    for name, method in public(getattr(adb, part)).items():
        assert inspect.signature(twins[name]) == inspect.signature(method)
        assert twins[name].__doc__ == method.__doc__ is not None


def test_every_public_name_exists():
    assert all(getattr(rillfold, name) for name in rillfold.__all__)


def test_feeds_alone_do_not_load_numpy():
    code = (
        "import rillfold, sys; rillfold.open(':memory:').feeds.add('a', 'b'); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "rillfold.feeds" in modules.split()
    assert not {"numpy", "aiohttp", "uvicorn"} & set(modules.split())


def test_a_folder_and_a_url_give_the_same_answers_and_errors(server):
    stream = uuid.uuid4().hex
    with rillfold.open(server.store) as local, rillfold.open(server.url) as remote:
        remote.streams.define(stream, COUNT)
        for db in (local, remote):
            db.streams.send(stream, [{"tag": "a&b=c"}, {}], idempotency_key="ключ 1%")
        for query in ({}, {"every": "hour", "by": ["tag"]}, {"where": {"tag": ["a&b=c", None]}}):
            answer = local.stats.query(stream, **query)
            assert answer == remote.stats.query(stream, **query)
            assert sum(row.value for row in answer.rows) == 2
        assert local.streams.get(stream) == remote.streams.get(stream)
        for db in (local, remote):
            with pytest.raises(NotFound, match="no metric 'm'"):
                db.stats.query(stream, "m")
            with pytest.raises(Invalid, match="stream's name"):
                db.streams.define("a/b", COUNT)
            with pytest.raises(Invalid, match="list of dicts"):
                db.streams.send(stream, {"tag": 1})


@pytest.mark.slow
def test_a_write_whose_reply_is_lost_takes_effect_once(server):
    name = uuid.uuid4().hex
    with FaultProxy(server.port) as proxy, rillfold.open(server.url) as direct:
        direct.streams.define(name, COUNT)
        proxy.mute()
        both = f"http://{proxy.address},127.0.0.1:{server.port}"
        for write in (
            lambda db: db.streams.send(name, [{}] * 3),
            lambda db: db.stats.count(f"{name}.direct", 3),
        ):
            with rillfold.open(both, timeout_s=1, retry_s=60) as db:
                write(db)
        for stream in (name, f"{name}.direct"):
            assert direct.stats.query(stream).rows[0].value == 3


def test_an_outage_is_an_error_not_an_empty_feed():
    url = f"http://127.0.0.1:{free_port()}"
    with rillfold.open(url, retry_s=0.1) as db, pytest.raises(Unavailable, match=url):
        db.feeds.read("a")


def test_threads_share_a_database(db):
    def work(thread):
        for n in range(20):
            db.feeds.add("all", f"{thread}:{n}")
            assert db.feeds.get("all", f"{thread}:{n}")
            db.stats.count("writes")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert len(all_ids(db.feeds, "all")) == db.stats.query("writes").rows[0].value == 160


def test_a_forked_child_goes_on_after_its_parent_has_closed(tmp_path):
    code = """if True:
        import os, sys, rillfold
        db = rillfold.open(sys.argv[1])
        db.feeds.add("f", "before")
        db.stats.count("n")
        (opened, has_opened), (closed, has_closed) = os.pipe(), os.pipe()
        if os.fork() == 0:
            db.feeds.add("f", "early")
            os.write(has_opened, b"."), os.read(closed, 1)
            db.feeds.add("f", "late")
            db.stats.count("n", 10)
            db.stats.flush()
            os._exit(0)
        os.read(opened, 1), db.close(), os.write(has_closed, b"."), os.wait()
    """
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, timeout=120)
    with rillfold.open(tmp_path) as db:
        assert all_ids(db.feeds, "f") == ["late", "early", "before"]
        assert db.stats.query("n").rows[0].value == 11


def test_a_closed_database_says_so(db):
    db.close()
    with pytest.raises(Invalid, match="closed"):
        db.feeds.read("a")


def test_an_argument_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rillfold.toml").write_text('store = "file"\nlisten = "file"\napi_key = "secret"')
    monkeypatch.setenv("RILLFOLD_STORE", "variable")
    monkeypatch.setenv("RILLFOLD_LISTEN", "variable")
    settings = Settings.gather(store="argument")
    assert (settings.store, settings.listen, settings.api_key) == ("argument", "variable", "secret")
    assert "secret" not in repr(settings)
    rillfold.open().close()
    assert os.stat("variable").st_mode & 0o077 == 0  # noqa: PTH116
    (tmp_path / "rillfold.toml").write_text('apikey = "secret"')
    with pytest.raises(Invalid, match="Did you mean 'api_key'"):
        Settings.gather()


@pytest.mark.parametrize("store", ["postgres://a", "http://user:secret@a", "http://", ""])
def test_a_bad_location_is_refused(store):
    with pytest.raises(Invalid) as refusal:
        rillfold.open(store)
    assert "secret" not in str(refusal.value)


def test_a_generator_runs_in_its_callers_thread_and_may_use_the_database(db):
    with closing(sqlite3.connect(":memory:")) as own:
        db.feeds.add_many(own.execute("VALUES ('f', 'a'), ('f', 'b')"))
    db.streams.define("s", COUNT)
    db.streams.send("s", events=({"tag": len(db.streams.list())} for _ in range(2)))
    assert (all_ids(db.feeds, "f"), db.stats.query("s").rows[0].value) == (["b", "a"], 2)


def test_a_callback_that_calls_the_database_fails_rather_than_hangs(db, tmp_path):
    db.streams.define("s", COUNT)
    (path := tmp_path / "a.jsonl").write_text("{}")
    with pytest.raises(Invalid, match="callback"):
        db.streams.load("s", path, progress=lambda _: db.streams.list())


def test_edits_may_be_tuples_and_times_may_be_numpys(db):
    db.feeds.add("f", "a", time=np.int64(5))
    db.feeds.edit_many([("f", "a", None, "new")])
    assert [(i.time.timestamp(), i.data) for i in db.feeds.read("f").items] == [(5, "new")]


@pytest.mark.parametrize(
    "call",
    [
        lambda db: db.feeds.add_many(None),
        lambda db: db.feeds.add_many({"feed": "f", "id": "a"}),
        lambda db: db.feeds.follow_many([("a", "b", None, "more")]),
        lambda db: db.feeds.add("f", "a", {"set": {float("nan")}}),
        lambda db: db.streams.send("s", None),
        lambda db: db.streams.send("s", [make_dataclass("Event", ["n"])(float("nan"))]),
        lambda db: db.stats.count(["s"]),
        lambda db: db.stats.count("t", tags=["a"]),
        lambda db: db.stats.query("s", 5),
        lambda db: db.stats.query("s", by=5),
        lambda db: db.stats.query("s", by=[5]),
        lambda db: db.stats.query("s", where="tag=a"),
        lambda db: db.stats.query("s", where={"tag": "\udce9"}),
        lambda db: db.stats.query("s", order=1),
        lambda db: db.stats.query("s", fill="no"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_invalid(db, call):
    db.streams.define("s", COUNT)
    with pytest.raises(Invalid):
        call(db)


def test_memory_is_never_a_folders_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rillfold.open(":memory:", search=":memory:") as db:
        db.records.define("people", search=["name"])
        db.records.search("people", "a")
    assert list(tmp_path.iterdir()) == []
