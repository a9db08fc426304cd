"""Blobs through Python, HTTP and the command."""

import inspect
import io
import json
import shutil
import socket
import subprocess
import threading
import time
import tracemalloc

import pytest

import rillfold
from rillfold import limits
from rillfold.cold.shards import STRIPE_BYTES
from tests.support.server import COMMAND, Server, run
from tests.support.sites import Disks, flip, noise

pytestmark = pytest.mark.slow
KEY = {"Authorization": "Bearer key"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    disks = Disks(tmp_path_factory.mktemp("cold"))
    with Server(disks.folder, "--sites", disks.option, "--api-key", "key") as running:
        running.disks = disks
        yield running
    assert "Traceback" not in running.log.read_text()


@pytest.fixture(params=["local", "remote"])
def db(request, disks):
    if request.param == "local":
        opened = rillfold.open(":memory:", sites=disks.sites, background=False)
    else:
        opened = rillfold.open(request.getfixturevalue("server").url, api_key="key")
    with opened:
        yield opened


def test_every_kind_of_content_goes_in_and_out(db, tmp_path):
    def pieces():
        assert threading.current_thread() is threading.main_thread()
        buffer = bytearray()
        for start in range(0, len(data), 300_001):
            buffer[:] = data[start : start + 300_001]
            yield buffer

    (tmp_path / "in").write_bytes(data := noise(2 * STRIPE_BYTES + 9))
    for content in [data, tmp_path / "in", io.BytesIO(data), pieces(), [b"", data]]:
        stored = db.cold.put(name := "kinds/../a b%2F?é", content)
        assert b"".join(db.cold.stream(name)) == data
    blob = db.cold.download(name, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data and blob.version == stored.version
    assert [blob] == [db.cold.describe(name)] == db.cold.list("kinds/").blobs
    assert db.cold.get(name, 5, 9) == data[5:9] and db.cold.get(name, len(data)) == b""
    assert db.cold.put(name, b"").size_bytes == 0 and db.cold.get(name) == b""
    assert db.cold.delete(name).unreached == []
    with pytest.raises(rillfold.NotFound, match="no blob"):
        db.cold.get(name)


def test_bad_content_is_the_callers_error_and_stores_nothing(db, tmp_path):
    def failing():
        yield b"half"
        raise ZeroDivisionError

    for content, error in [
        ("text", rillfold.Invalid),
        (7, rillfold.Invalid),
        ([b"fine", "text"], rillfold.Invalid),
        (io.StringIO("text"), rillfold.Invalid),
        (tmp_path, rillfold.Invalid),
        (tmp_path / "absent", rillfold.NotFound),
        (failing(), ZeroDivisionError),
    ]:
        with pytest.raises(error):
            db.cold.put("bad", content)
    assert not db.cold.list("bad").blobs


def test_a_blob_past_the_body_limit_streams_in_little_memory(db):
    piece, count = noise(limits.MIB), limits.BODY_BYTES // limits.MIB + 16
    tracemalloc.start()
    try:
        db.cold.put("large", (piece for _ in range(count)))
        size = sum(map(len, db.cold.stream("large")))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size == count * limits.MIB and peak < size
    assert db.cold.get("large", size - limits.MIB) == piece
    db.cold.delete("large")


async def test_both_apis_have_the_same_methods(adb):
    with rillfold.open(":memory:") as db:
        for name, method in inspect.getmembers(adb.cold, inspect.ismethod):
            if not name.startswith("_"):
                twin = getattr(db.cold, name)
                assert inspect.signature(twin).parameters == inspect.signature(method).parameters
                assert twin.__doc__ == method.__doc__
        with pytest.raises(rillfold.Unsupported, match="--sites"):
            db.cold.get("blob")


def test_ranges_over_http(server):
    target, data = "/v1/cold/blobs/http/ranges", noise(1000)
    assert server.request("PUT", target, data).status == 401
    etag = f'"{server.request("PUT", target, data, KEY).json["version"]}"'
    assert server.request("GET", target).status == 401
    for asked, status, body, told in [
        ({}, 200, data, None),
        ({"Range": "bytes=10-19"}, 206, data[10:20], "bytes 10-19/1000"),
        ({"Range": "bytes=990-"}, 206, data[990:], "bytes 990-999/1000"),
        ({"Range": "bytes=-5", "If-Range": etag}, 206, data[-5:], "bytes 995-999/1000"),
        ({"Range": "bytes=0-5000"}, 206, data, "bytes 0-999/1000"),
        ({"Range": "bytes=0-0", "If-Range": '"older"'}, 200, data, None),
        ({"Range": "bytes=0-1,5-6"}, 200, data, None),
        ({"Range": "bytes=9-3"}, 200, data, None),
    ]:
        reply = server.request("GET", target, None, KEY | asked)
        assert (reply.status, reply.body, reply.headers.get("content-range")) == (
            status,
            body,
            told,
        )
    assert server.request("GET", target, None, KEY | {"Range": "bytes=1000-"}).status == 416
    head = server.request("HEAD", target, None, KEY)
    assert (head.body, head.headers["content-length"], head.headers["etag"]) == (b"", "1000", etag)


def test_a_resumed_upload_does_not_replace_a_blob_with_its_tail(server):
    target, data = "/v1/cold/blobs/http/resumed", noise(1000)
    assert server.request("PUT", target, data, KEY).status == 200
    reply = server.request("PUT", target, data[600:], KEY | {"Content-Range": "bytes 600-999/1000"})
    assert reply.status == 400 and "Content-Range" in reply.json["error"]["message"]
    assert server.request("GET", target, None, KEY).body == data


def test_an_upload_that_is_cut_short_stores_nothing(server):
    def drafts():
        return [path for path in server.disks.files() if path.name.startswith(".")]

    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(
            b"PUT /v1/cold/blobs/cut HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer key\r\n"
            b"Content-Length: 30000000\r\n\r\n" + bytes(15_000_000)
        )
        until(drafts)
    until(lambda: not drafts())
    assert server.request("GET", "/v1/cold/info/cut", None, KEY).status == 404


def test_damage_late_in_a_download_is_an_error_that_names_it(server):
    with rillfold.open(server.url, api_key="key") as db:
        version = db.cold.put("damaged", noise(2 * STRIPE_BYTES)).version
        for path in [path for path in server.disks.shards() if path.stem == version][:10]:
            flip(path, 8 * 200_000)
        with pytest.raises(rillfold.Unreadable, match="only 8"):
            db.cold.get("damaged")
        assert db.cold.scrub().lost_names == ["damaged"]
        db.cold.delete("damaged")
    server.log.write_text("")  # The server logs a lost blob with its traceback.


def test_a_download_goes_on_at_another_server(server, tmp_path):
    with (
        Server(tmp_path, "--sites", server.disks.option, "--api-key", "key") as first,
        rillfold.open(f"{first.url},{server.url}", api_key="key") as db,
    ):
        db.cold.put("long", data := noise(limits.MIB) * 30)
        begun = next(pieces := db.cold.stream("long"))
        first.kill()
        assert begun + b"".join(pieces) == data
        assert db.cold.put("long", iter([b"once"])).size_bytes == 4


def test_a_wrong_key_is_told_before_an_upload(server):
    with rillfold.open(server.url, api_key="wrong") as db, pytest.raises(rillfold.Unauthorized):
        db.cold.put("refused", bytes(20 * limits.MIB))


def test_the_server_offers_the_scrub_and_its_metrics(server):
    assert "scrub" in server.request("GET", "/v1/cluster", None, KEY).json["singletons"]
    assert b"rillfold_cold_places_down 0.0" in server.request("GET", "/metrics", None, KEY).body


def test_the_commands(disks, tmp_path, server):
    def cold(*arguments, **options):
        return run("cold", *arguments, "--sites", disks.option, cwd=tmp_path, **options)

    (tmp_path / "in").write_bytes(data := noise(100_000))
    assert json.loads(cold("put", "blob", "in", "--json").stdout)["shards"] == 18
    shutil.rmtree(disks.sites[0])
    assert "Only 12" in cold("get", "blob", "out").stderr
    assert (tmp_path / "out").read_bytes() == data
    assert "repaired 6 shards" in cold("scrub").stdout
    for path in disks.shards()[:10]:
        path.unlink()
    for failed in (cold("get", "blob", "none", check=False), cold("scrub", check=False)):
        assert failed.returncode == 1 and "'blob'" in failed.stderr
    assert {path.name for path in tmp_path.iterdir()} == {*"abc", "in", "out"}

    remote = ["--store", server.url, "--api-key", "key"]
    subprocess.run([*COMMAND, "cold", "put", "piped", "-", *remote], input=data, check=True)
    assert subprocess.check_output([*COMMAND, "cold", "get", "piped", "-", *remote]) == data
    assert "100,000" in run("cold", "list", "pipe", *remote).stdout
