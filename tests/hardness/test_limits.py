"""Requests far past each limit, to a server that dies if it takes much memory or processor time."""

import gzip
import json
import resource
import socket
import sys

import pytest

from rillfold import limits
from rillfold.drill.processes import free_port
from tests.hardness.examples import JSON
from tests.support.server import Server

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses prlimit")]

MEMORY_BYTES = 1024 * limits.MIB
PROCESSOR_S = 20
TAGS = [*"abcdefgh"]
METRIC = {"aggregate": "count", "by": ["a"], "every": ["minute"]}


@pytest.fixture
def capped(tmp_path):
    roshi = free_port()
    env = {"OPENBLAS_NUM_THREADS": "1"}  # Each would reserve memory that it never uses.
    with Server(tmp_path, "--roshi-listen", f"127.0.0.1:{roshi}", env=env) as server:
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.prlimit(server.pid, resource.RLIMIT_CPU, (PROCESSOR_S, PROCESSOR_S))
        resource.prlimit(server.pid, resource.RLIMIT_CORE, (0, 0))
        server.roshi = roshi
        assert server.request("PUT", "/v1/streams/s", {"metrics": {"m": METRIC}}).status == 200
        assert server.request("PUT", "/v1/collections/c", {}).status == 200
        yield server
        assert server.request("GET", "/v1/feeds/items?feed=a").json["items"] == []
        assert server.request("GET", "/v1/streams/s/metrics/m").json["rows"] == []


def filled(head, part, tail):
    """The largest body that is allowed."""
    return head + part * ((limits.BODY_BYTES - len(head + tail)) // len(part)) + tail


def refused(reply, words):
    assert reply.status in (400, 413) and words in reply.body.decode(), reply.body[:300]


ITEM = b'[{"feed":"a","id":"b","data":'
EVENTS = "/v1/streams/s/events"
OFREP = "/ofrep/v1/evaluate/flags"
LARGEST = {
    "batch": (
        "/v1/feeds/items",
        b"[",
        b'{"feed":"a","id":"b"},',
        b'{"feed":"a","id":"b"}]',
        "up to",
    ),
    "batch of ids": ("/v1/collections/c/get", b"[", b'"a",', b'"a"]', "up to"),
    "empty samples": ("/v1/streams/d/samples", b"[", b"{},", b"{}]", "up to"),
    "nested data": ("/v1/feeds/items", ITEM, b"[" + b" " * 99, b"", "nested"),
    "wide data": ("/v1/feeds/items", ITEM + b"[", b"[[[[]]]],", b"0]}]", "up to"),
    "long data": ("/v1/feeds/items", ITEM + b"[", b"0,", b"null]}]", "up to"),
    "nested event": (EVENTS, b'[{"a":', b"[", b"", "8 MiB"),
    "wide event": (EVENTS, b'[{"a":[', b"[],", b"0]}]", "8 MiB"),
    "wide context": (OFREP, b'{"context":{"a":[', b"[[[[]]]],", b"0]}}", "up to"),
}


@pytest.mark.parametrize("case", LARGEST)
def test_the_largest_bodies(capped, case):
    target, *parts, words = LARGEST[case]
    refused(capped.request("POST", target, filled(*parts), JSON), words)


@pytest.mark.parametrize("target", ["/v1/collections/c/get", "/v1/reactions/tallies"])
def test_the_most_values_that_are_decoded(capped, target):
    body = b"[" + b'"ab",' * (limits.BODY_VALUES - 1) + b'"ab"]'
    refused(capped.request("POST", target, body, JSON), "One call")


def test_brackets_in_text_are_not_counted_as_lists(capped):
    items = [{"feed": "text", "id": f"{n}", "data": '\\"[{' * 40_000} for n in range(60)]
    assert capped.request("POST", "/v1/feeds/items", items).json == {"accepted": 60}


@pytest.mark.parametrize("port", ["port", "roshi"])
def test_a_body_that_never_ends(capped, port):
    chunk = b"%x\r\n%s\r\n" % (limits.MIB, b" " * limits.MIB)
    target = b"/v1/feeds/items" if port == "port" else b"/"
    with socket.create_connection(("127.0.0.1", getattr(capped, port)), timeout=60) as connection:
        connection.sendall(b"POST %s HTTP/1.1\r\nHost: localhost\r\n" % target)
        connection.sendall(b"Transfer-Encoding: chunked\r\n\r\n")
        for _ in range(limits.BODY_BYTES // limits.MIB):
            connection.sendall(chunk)
        connection.sendall(b"1\r\n \r\n")
        assert b" 413 " in connection.recv(4096)


def test_a_csv_body_that_unpacks_to_a_terabyte(capped):
    body = b"a," + b"x" * 100_000 + b"\n" + b"1,1\n" * 10**7
    refused(capped.request("POST", EVENTS, body, {"Content-Type": "text/csv"}), "Send fewer")


def test_a_compressed_body_is_not_unpacked(capped):
    body = gzip.compress(bytes(limits.MIB)) * 10_000
    refused(capped.request("POST", EVENTS, body, {**JSON, "Content-Encoding": "gzip"}), "gzip")


def test_follows(capped):
    links = [{"feed": "fan", "source": f"{n}"} for n in range(limits.FOLLOWS)]
    assert capped.request("POST", "/v1/feeds/follows", links[:1]).status == 200
    links[0]["source"] = "one more"
    refused(capped.request("POST", "/v1/feeds/follows", links), "may follow up to")
    assert len(capped.request("GET", "/v1/feeds/following?feed=fan").json["follows"]) == 1


def test_tag_combinations(capped):
    tags = [f"t{n}" for n in range(64)]
    wide = {"metrics": {"m": {**METRIC, "by": tags}}}
    refused(capped.request("PUT", "/v1/streams/wide", wide), "up to 8")
    sample = {"count": 1, "tags": dict.fromkeys(tags, 1)}
    refused(capped.request("POST", "/v1/streams/wide/samples", [sample]), "up to 8")
    samples = [{"count": 1, "tags": {tag: 1}} for tag in tags]
    refused(capped.request("POST", "/v1/streams/wide/samples", samples), "up to 8")


def test_a_filter_of_very_many_combinations(capped):
    capped.request("PUT", "/v1/streams/eight", {"metrics": {"m": {**METRIC, "by": TAGS}}})
    capped.request("POST", "/v1/streams/eight/events?wait=true", [dict.fromkeys(TAGS, 1)])
    where = "&".join(f"where.{tag}={n}" for tag in TAGS for n in range(100))
    [row] = capped.request("GET", f"/v1/streams/eight/metrics/m?{where}").json["rows"]
    assert row["value"] == 1


def test_buckets_in_a_query(capped):
    query = "from=1700-01-02&to=2250-01-01&every=minute&fill=true"
    refused(capped.request("GET", f"/v1/streams/s/metrics/m?{query}"), "time buckets")


def test_subscribers(capped):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < limits.WATCHERS + 1000:
        pytest.skip("too few file descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    connections = []
    try:
        for _ in range(limits.WATCHERS // 100):
            for _ in range(100):
                connections.append(socket.create_connection(("127.0.0.1", capped.port), 60))
                connections[-1].sendall(
                    b"GET /v1/feeds/live?feed=a HTTP/1.1\r\nHost: localhost\r\n\r\n"
                )
            assert all(b" 200 " in connection.recv(4096) for connection in connections[-100:])
        reply = capped.request("GET", "/v1/feeds/live?feed=a")
        assert reply.status == 503 and "watchers" in json.loads(reply.body)["error"]["message"]
    finally:
        for connection in connections:
            connection.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
