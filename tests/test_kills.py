"""SIGKILL at random moments: nothing acknowledged is lost, and nothing counts twice."""

import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import rillfold
from tests.support.paging import all_ids
from tests.support.server import COMMAND, Server, run
from tests.support.shared import ROOT

pytestmark = pytest.mark.slow

KILLS = 50
DEFINITION = {
    "time": "t",
    "metrics": {"m": {"aggregate": "sum", "field": "n", "by": ["tag"]}},
    "feeds": [{"feed": "rare", "id": "{n}", "where": {"tag": 0}}],
}


def event(n):
    return {"t": n % 5 * 3600, "tag": n % 97, "n": n}


def check_views(db, numbers):
    expected = Counter()
    for sent in map(event, numbers):
        expected[sent["t"], str(sent["tag"])] += sent["n"]
    rows = db.stats.query("s", "m", every="hour", by=["tag"]).rows
    assert {(row.time.timestamp(), row.tags["tag"]): row.value for row in rows} == expected
    assert db.stats.query("s", "m").rows[0].value == sum(numbers)
    assert sorted(map(int, all_ids(db.feeds, "rare"))) == sorted(n for n in numbers if n % 97 == 0)


def test_killing_a_load_of_a_growing_file(tmp_path):
    """Each load is killed some time after its first write, when there is something to break."""
    rng, file, store = random.Random(0), tmp_path / "events.jsonl", tmp_path / "store"
    with rillfold.open(store) as db:
        db.streams.define("s", DEFINITION)
    rows, kills, patience_s = 0, 0, 0.1
    while kills < KILLS:
        with file.open("a") as growing:
            added = range(rows + 1, (rows := rows + rng.randint(1, 3000)) + 1)
            growing.writelines(json.dumps(event(n)) + "\n" for n in added)
        began = time.time_ns()
        load = subprocess.Popen([*COMMAND, "load", "s", file, "--store", store])
        while load.poll() is None and not written_since(store / "store.db-wal", began):
            time.sleep(0.001)
        time.sleep(rng.uniform(0, patience_s))
        load.kill()
        status = load.wait()
        assert status in (0, -9)
        kills += status == -9
        patience_s *= 1.05 if status == -9 else 0.7
    run("load", "s", file, "--store", store)
    with rillfold.open(store) as db:
        check_views(db, range(1, rows + 1))


def written_since(path, time_ns):
    try:
        return (stat := path.stat()).st_size > 0 and stat.st_mtime_ns > time_ns
    except FileNotFoundError:
        return False


def test_killing_a_server_under_retrying_clients(tmp_path):
    rng, finished, acknowledged = random.Random(0), threading.Event(), []

    def client(number):
        with rillfold.open(server.url, retry_s=240) as db:
            for first in range(number * 10**9, (number + 1) * 10**9, 20):
                if finished.is_set():
                    return
                db.streams.send("s", map(event, batch := range(first, first + 20)))
                db.feeds.add("direct", str(first))
                acknowledged.append(batch)

    with Server(tmp_path) as server, ThreadPoolExecutor() as threads:
        server.request("PUT", "/v1/streams/s", DEFINITION)
        clients = [threads.submit(client, number) for number in range(1, 9)]
        try:
            for _ in range(KILLS):
                before = len(acknowledged)
                server.wait_until(lambda: len(acknowledged) > before)  # noqa: B023
                time.sleep(rng.uniform(0, 0.15))
                server.kill()
                server.start()
        finally:
            finished.set()
        for running in clients:
            running.result()
        with rillfold.open(server.url) as db:
            check_views(db, [n for batch in acknowledged for n in batch])
            assert sorted(map(int, all_ids(db.feeds, "direct"))) == sorted(
                b[0] for b in acknowledged
            )


def test_two_processes_write_and_fold_one_folder(tmp_path):
    code = """if True:
        import sys, rillfold
        from tests.test_kills import DEFINITION, event
        with rillfold.open(sys.argv[1]) as db:
            db.streams.define("s", DEFINITION)
            print(flush=True), input()
            for first in range(int(sys.argv[2]), 6000, 60):
                for start in (first, first - first % 60):
                    events = map(event, range(start + 1, start + 31))
                    db.streams.send("s", events, idempotency_key=str(start), wait=first % 7 < 3)
    """
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", code, tmp_path, start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
        )
        for start in ("0", "30")
    ]
    for writer in writers:
        writer.stdout.readline()
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda writer: writer.communicate(b"\n"), writers))
    assert [writer.returncode for writer in writers] == [0, 0]
    with rillfold.open(tmp_path) as db:
        check_views(db, range(1, 6001))
