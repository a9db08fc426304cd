"""Live feeds through real servers."""

import http.client
import json
import socket
import subprocess
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager

import pytest

import rillfold
from benchmarks import live as benchmark
from tests.support.server import COMMAND, Server


@contextmanager
def streaming(server, feed, headers=None):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.request("GET", f"/v1/feeds/live?feed={feed}", headers=headers or {})
        response = connection.getresponse()
        assert block(response) == {"retry": "1000", "id": "0"}
        yield response


def block(response):
    lines = iter(lambda: response.readline().decode().rstrip("\n"), "")
    return dict(line.split(": ", 1) for line in lines)


def event(response):
    while "" in (fields := block(response)):
        pass
    return fields["event"], json.loads(fields["data"])


def hears(response, ids):
    """True once all of them have come, and False at a reload. A silent loss never returns."""
    while ids:
        name, data = event(response)
        if name == "reload":
            return False
        ids = ids - {data["id"]}
    return True


def all_hear_every_item(streams, add):
    """A server that stalls rightly sends a reload in place of items, so that round is repeated."""
    for turn in range(30):
        numbers = range(12 * turn, 12 * turn + 12)
        for number in numbers:
            add(number)
        if sum(hears(response, set(map(str, numbers))) for response in streams) == len(streams):
            return True
    return False


def watchers(server, headers=None):
    lines = server.request("GET", "/metrics", None, headers).body.decode().splitlines()
    return float(next(line for line in lines if line.startswith("rillfold_watchers")).split()[1])


def test_the_wire_format(server):
    item = {"feed": uuid.uuid4().hex, "id": "a", "time": "2026-01-31T12:00:00Z"}
    with streaming(server, item["feed"]) as response:
        assert response.getheader("content-type") == "text/event-stream"
        server.request("POST", "/v1/feeds/items", [{**item, "data": "a\nb"}])
        server.request("POST", "/v1/feeds/items/remove", [item])
        assert event(response) == ("add", {**item, "data": "a\nb"})
        assert event(response) == ("remove", {**item, "data": None})
    with streaming(server, item["feed"], {"Last-Event-ID": "0"}) as response:
        assert event(response) == ("reload", {"reason": "reconnected"})
    assert server.request("GET", "/v1/feeds/live").status == 400
    assert server.request("HEAD", "/v1/feeds/live?feed=f").status == 200
    server.wait_until(lambda: watchers(server) == 0)


@pytest.mark.slow
def test_a_process_that_opens_the_folder_and_a_server_hear_each_other(server):
    feed = uuid.uuid4().hex
    with rillfold.open(server.store) as inside, rillfold.open(server.url) as remote:
        watches = [db.feeds.watch(feed) for db in (inside, remote)]
        for name, db in ("a", inside), ("b", remote):
            db.feeds.add(feed, name)
            assert [watch.next(30).item.id for watch in watches] == [name, name]
        for watch in watches:
            assert watch.next(0.01) is None
            threading.Timer(0.01, watch.close).start()
            assert list(watch) == []
    with pytest.raises(rillfold.Invalid, match="closed"):
        watches[0].next()


@pytest.mark.slow
async def test_many_watches_leave_a_client_its_connections(server):
    feed = uuid.uuid4().hex
    async with rillfold.open_async(server.url) as db:
        watches = [await db.feeds.watch(feed) for _ in range(110)]
        await db.feeds.add(feed, "a")
        assert {(await watch.next(30)).item.id for watch in watches} == {"a"}


@pytest.mark.slow
def test_workers_heartbeats_a_stuck_client_and_shutdown(tmp_path):
    key = {"Authorization": "Bearer reader"}
    options = ["--workers", "2", "--api-key", "writer", "--read-key", "reader"]
    with Server(tmp_path, *options) as server, ExitStack() as stack:
        assert server.request("GET", "/v1/feeds/live?feed=f").status == 401
        quiet = stack.enter_context(streaming(server, "quiet", key))
        streams = [stack.enter_context(streaming(server, "f", key)) for _ in range(8)]

        def add(items):
            server.request("POST", "/v1/feeds/items", items, {"Authorization": "Bearer writer"})

        assert all_hear_every_item(streams, lambda n: add([{"feed": "f", "id": str(n)}]))

        stuck = stack.enter_context(socket.socket())
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stuck.connect(("127.0.0.1", server.port))
        stuck.sendall(
            b"GET /v1/feeds/live?feed=big HTTP/1.1\r\nHost: localhost\r\n"
            b"Authorization: Bearer reader\r\n\r\n"
        )
        assert stuck.recv(12) == b"HTTP/1.1 200"
        assert watchers(server, key) == 10

        def dropped_after_more():
            add([{"feed": "big", "id": str(n), "data": "x" * 200_000} for n in range(10)])
            return watchers(server, key) == 9

        server.wait_until(dropped_after_more)
        while (fields := block(quiet)) != {"": "alive"}:
            assert fields["event"] == "reload"

        server.stop()
        for response in streams:
            response.read()  # Raises if the stream was cut rather than ended.
    assert "ERROR" not in (tmp_path / f"server-{server.port}.log").read_text()


@pytest.mark.slow
async def test_a_watch_fails_over_and_says_so(tmp_path, monkeypatch):
    with Server(tmp_path) as first, Server(tmp_path) as second:
        async with rillfold.open_async(f"{first.url},{second.url}", retry_s=30) as db:
            watch = await db.feeds.watch("f")
            second.request("POST", "/v1/feeds/items", [{"feed": "f", "id": "a"}])
            assert (await watch.next(30)).item.id == "a"
            first.kill()
            assert (await watch.next(30)).reason == "reconnected"
            await db.feeds.add("f", "b")
            assert (await watch.next(30)).item.id == "b"
            second.kill()
            monkeypatch.setattr(db.backend, "_retry_s", 0.2)
            with pytest.raises(rillfold.Unavailable):
                await watch.next(30)


@pytest.mark.slow
def test_the_command(db, tmp_path):
    command = [*COMMAND, "feed", "f", "--watch", "--json", "--store", tmp_path / "store"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["items"] == []
            db.feeds.add("f", "a", 1)
            update = json.loads(process.stdout.readline())
            assert (update["kind"], update["item"]["data"]) == ("add", 1)
        finally:
            process.terminate()


@pytest.mark.slow
def test_every_reader_on_three_servers_gets_every_item_before_and_after_a_kill(tmp_path):
    with benchmark.servers(tmp_path, 3) as nodes, ExitStack() as stack:
        delays, _ = benchmark.deliver([node.port for node in nodes], subscribers=30, items=3)
        assert any(delays)  # The benchmark runs. It leaves each `home:N` following `author`.
        streams = [stack.enter_context(streaming(nodes[n % 3], f"home:{n}")) for n in range(30)]

        def add(number):
            item = {"feed": "author", "id": str(number)}
            nodes[number % 3].ask("/v1/feeds/items", json.dumps([item]))

        assert all_hear_every_item(streams, add)
        nodes[0].kill()
        survivors = [response for n, response in enumerate(streams) if n % 3]
        for response in survivors:
            while (found := event(response))[0] == "add":
                pass
            assert found == ("reload", {"reason": "gap"})
        nodes[0] = nodes[1]
        assert all_hear_every_item(survivors, add)
