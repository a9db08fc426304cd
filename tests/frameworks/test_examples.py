"""The examples run as their first lines say, under real forking servers."""

import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

import rillfold
from rillfold.drill.processes import Process, free_port, listening
from tests.support.paging import all_items
from tests.support.shared import ROOT

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


@contextmanager
def site(folder, command):
    port = free_port()

    def call(method, path, body=None, headers=None):
        request = Request(f"http://127.0.0.1:{port}{path}", body, headers or {}, method=method)
        with urlopen(request, timeout=60) as reply:
            return json.load(reply)

    words = [sys.executable, "-m", *command.format(port=port).split()]
    with Process(
        words, folder / "site.log", env={"PYTHONPATH": str(EXAMPLES)}, cwd=folder
    ) as server:
        try:
            server.wait_until(lambda: listening(port))
            yield call
        finally:
            server.stop()


def test_fastapi(tmp_path):
    with site(tmp_path, "uvicorn fastapi_site:app --workers 2 --port {port}") as call:
        call("PUT", "/users/bo/tracks/t1?title=Hello")
        call("PUT", "/users/ann/follows/bo")
        [item] = call("GET", "/users/ann/home")["items"]
        assert (item["id"], item["data"]) == ("t1", {"title": "Hello"})

        for user in ("ann", "cy"):
            call("POST", f"/users/{user}/plays/t1", headers={"Idempotency-Key": "1"})
        assert sum(call("GET", "/tracks/t1/listeners").values()) == 2
        with pytest.raises(HTTPError, match="400"):
            call("GET", "/users/ann/home?cursor=nonsense")


def test_a_django_backfill_during_live_writes_ends_equal_to_sql(tmp_path):
    script = [sys.executable, EXAMPLES / "django_site.py"]
    subprocess.run([*script, "create-table"], cwd=tmp_path, check=True)
    sql = sqlite3.connect(tmp_path / "site.sqlite3")
    with sql:
        old = [(n, f"u{n % 3}", "old", "2024-01-01 00:00:00") for n in range(1, 10_001)]
        sql.executemany("INSERT INTO site_post VALUES (?, ?, ?, ?)", old)

    chance, writes = random.Random(1), 0
    command = "gunicorn django_site:application --preload --workers 2 --bind 127.0.0.1:{port}"
    with closing(sql), site(tmp_path, command) as call:
        with subprocess.Popen([*script, "backfill"], cwd=tmp_path) as backfill:
            while backfill.poll() is None:
                n, writes = chance.randint(1, len(old)), writes + 1
                posts = f"/users/u{n % 3}/posts"
                method = chance.choice(["POST", "PUT", "DELETE"])
                call(method, posts if method == "POST" else f"{posts}/{n}", b"new %d" % writes)
        assert (backfill.returncode, writes > 0) == (0, True)

        with rillfold.open(tmp_path / "rillfold-data") as db:
            for user in ("u0", "u1", "u2"):
                rows = sql.execute("SELECT id, text FROM site_post WHERE author = ?", [user])
                items = all_items(db.feeds, f"user:{user}", 1000)
                assert {i.id: i.data["text"] for i in items} == {f"post:{n}": t for n, t in rows}
        assert len(call("GET", "/users/u0/posts")["items"]) == 20
