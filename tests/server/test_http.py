import json
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from openapi_spec_validator import validate

import rillfold
from rillfold import limits
from rillfold.drill.processes import listening
from rillfold.operations import all_operations
from rillfold.operations.streams import send_events
from rillfold.operations.wire import wire
from tests.support.server import Server, run

SUM = {"metrics": {"m": {"aggregate": "sum", "field": "n", "by": ["tag"]}}}


@pytest.fixture
def stream(server):
    path = f"/v1/streams/{uuid.uuid4().hex}"
    assert server.request("PUT", path, SUM).status == 200
    return path


def total(server, stream):
    return sum(row["value"] for row in server.request("GET", f"{stream}/metrics/m").json["rows"])


def test_feeds_over_bare_http(server):
    items = [{"feed": "http:b", "id": "1", "time": 1.5, "data": [1]}, {"feed": "http:b", "id": "2"}]
    items.append({"feed": "http:b", "id": "future", "time": "2200-01-01"})
    assert server.request("POST", "/v1/feeds/items", items).json == {"accepted": 3}
    server.request("POST", "/v1/feeds/follows", [{"feed": "http:a", "source": "http:b"}])
    server.request("POST", "/v1/feeds/items/remove", [{"feed": "http:b", "id": "future"}])
    for data in ("z", "a"):
        server.request(
            "POST", "/v1/feeds/items/edit", [{"feed": "http:b", "id": "1", "data": data}]
        )
    first = server.request("GET", "/v1/feeds/items?feed=http:a&limit=1&cursor=").json
    last = server.request("GET", f"/v1/feeds/items?feed=http:a&cursor={first['next']}").json
    assert (first["items"][0]["id"], last["next"], last["missing"]) == ("2", None, [])
    assert last["items"] == [
        {"feed": "http:b", "id": "1", "time": "1970-01-01T00:00:01.500000Z", "data": "a"}
    ]
    server.request("POST", "/v1/feeds/follows/remove", [{"feed": "http:a", "source": "http:b"}])
    assert server.request("GET", "/v1/feeds/items?feed=http:a").json["items"] == []


def test_events_in_each_format_and_with_a_key(server, stream):
    for media_type, body in [
        ("application/x-ndjson", b'{"n": 1, "tag": 7}\n\n{"n": 2}'),
        ("application/json; charset=utf-8", b'[{"n": 10, "tag": 7.0}, {"n": 20}]'),
        ("text/csv", b"tag;n\r\n7;100\r\n;200\r\n"),
    ] * 2:
        headers = {"Content-Type": media_type, "Idempotency-Key": media_type}
        reply = server.request("POST", f"{stream}/events?wait=true", body, headers)
        assert reply.json == {"accepted": 2}
    answer = server.request("GET", f"{stream}/metrics/m?from=&to=&every=&by=tag").json
    assert answer["rows"] == [
        {"time": None, "tags": {"tag": None}, "value": 222},
        {"time": None, "tags": {"tag": "7"}, "value": 111},
    ]
    assert (answer["complete_from"], answer["rebuilding"], answer["lag"]) == (None, False, 0)
    for where, value in [("7", 111), ("null", 222), ("", 222), ("7&where.tag=", 333)]:
        [row] = server.request("GET", f"{stream}/metrics/m?where.tag={where}").json["rows"]
        assert row["value"] == value


@pytest.mark.parametrize(
    ("request_", "status", "message"),
    [
        (("GET", "/v1/feed/items"), 404, "Did you mean '/v1/feeds/items'"),
        (("DELETE", "/v1/feeds/items"), 405, "POST, GET"),
        (("GET", "/v1/feeds/items"), 400, "`feed`"),
        (("GET", "/v1/feeds/items?feed=a&limit=ten"), 400, "`limit`"),
        (("GET", "/v1/feeds/items?feed=a&limt=1"), 400, "Did you mean 'limit'"),
        (("GET", "/v1/feeds/items?feed=a&feed=b"), 400, "twice"),
        (("GET", "/v1/feeds/items?feed=%ff"), 400, "query string"),
        (("POST", "/v1/feeds/items", b""), 400, "body"),
        (("POST", "/v1/feeds/items", {"feed": "a"}), 400, "Expected `array`"),
        (("POST", "/v1/feeds/items", [{"feed": "a", "id": 1}]), 400, "[0].id"),
        (("POST", "/v1/feeds/items", b'[{"data":' + b"[" * 10**5), 400, "nested"),
        (("POST", "/v1/feeds/items", [{"feed": "a", "id": "b" * 2000}]), 413, "longer"),
        (("POST", "/v1/streams/absent/events", []), 404, "no stream"),
        (("POST", "STREAM/events", b"{}"), 400, "must be sent as"),
        (("POST", "STREAM/events", [{"n": 1}, {"n": float("nan")}]), 400, "2"),
        (("GET", "STREAM/metrics/m?by=other"), 400, "not kept by"),
        (("GET", "STREAM/metrics/m?where=1"), 400, "where.FIELD"),
        (("GET", "STREAM/metrics/m?every=year"), 400, "'year'"),
    ],
)
def test_errors_name_their_cause(server, stream, request_, status, message):
    method, target, *body = request_
    reply = server.request(method, target.replace("STREAM", stream), *body)
    assert (reply.status, set(reply.json["error"])) == (status, {"code", "message"})
    assert message in reply.json["error"]["message"]
    assert total(server, stream) == 0


def begin_post(server, stream, length):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(
        f"POST {stream}/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
        "Content-Type: application/x-ndjson\r\nExpect: 100-continue\r\n\r\n".encode()
    )
    return connection, connection.recv(4096)


def test_an_oversized_body_is_refused_unread_and_half_a_body_is_not_written(server, stream):
    connection, reply = begin_post(server, stream, limits.BODY_BYTES + 1)
    connection.close()
    assert b" 413 " in reply
    connection, _ = begin_post(server, stream, 100)
    connection.sendall(b'{"n": 1}\n')
    connection.shutdown(socket.SHUT_WR)
    assert connection.recv(4096) == b""
    connection.close()
    assert total(server, stream) == 0


def test_openapi_is_valid_and_has_every_operation(server):
    document = server.request("GET", "/openapi.json").json
    validate(document)
    listed = {
        entry["operationId"] for path in document["paths"].values() for entry in path.values()
    }
    assert listed == {operation.name for operation in all_operations()}


def test_metrics_count_requests(server, stream):
    text = server.request("GET", "/metrics").body.decode()
    assert 'rillfold_requests_total{operation="define_stream",status="200"}' in text
    assert "rillfold_request_duration_seconds_bucket" in text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://foreign.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ({"Host": "rebound.example:8302", "Origin": "http://rebound.example:8302"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
    ],
)
def test_a_keyless_server_does_not_serve_foreign_pages(server, stream, headers, status):
    write = server.request("POST", f"{stream}/events", [{"n": 1}], headers)
    read = server.request("GET", "/v1/streams", None, headers)
    assert (write.status, read.status, total(server, stream)) == (status, status, status == 200)
    assert "access-control-allow-origin" not in read.headers


def test_every_route_but_health_checks_the_key(tmp_path):
    routes = [("GET", path, False) for path in ("/", "/metrics", "/openapi.json", "/absent")]
    routes += [("POST", f"/ofrep/v1/evaluate/flags{key}", False) for key in ("", "/f")]
    routes += [
        (op.method, op.path.replace("{", "").replace("}", ""), op.writes) for op in all_operations()
    ]
    with Server(tmp_path, "--api-key", "full-key", env={"RILLFOLD_READ_KEY": "read-key"}) as server:
        assert server.request("GET", "/health").status == 200
        for method, path, writes in routes:
            statuses = [
                server.request(method, path, None, {"Authorization": credentials}).status
                for credentials in ("", "Bearer wrong", "Basic full-key", "Bearer read-key")
            ]
            assert statuses[:3] == [401] * 3, path
            assert (statuses[3] == 403) == writes and statuses[3] != 401, path
        with rillfold.open(server.url, api_key="full-key") as db:
            db.feeds.add("a", "1")
        with rillfold.open(server.url, api_key="read-key") as db:
            assert db.feeds.get("a", "1")
            with pytest.raises(rillfold.Forbidden):
                db.feeds.remove("a", "1")
    assert "-key" not in server.log.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--listen", "0.0.0.0:0"], "needs a key"),
        (["--listen", ":0"], "needs a key"),
        (["--listen", "8302"], "HOST:PORT"),
        (["--read-key", "r"], "needs an API key"),
        (["--api-key", ""], "is empty"),
    ],
)
def test_unsafe_or_bad_settings_stop_it_starting(tmp_path, options, message):
    done = run("serve", *options, cwd=tmp_path, check=False)
    assert done.returncode == 1 and message in done.stderr


def test_a_port_in_use_is_a_clear_error(server, tmp_path):
    done = run("serve", "--listen", f"127.0.0.1:{server.port}", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "already in use" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_shutdown_finishes_the_requests_in_progress(tmp_path, workers):
    with Server(tmp_path, "--workers", workers) as server, ThreadPoolExecutor(1) as threads:
        server.request("PUT", "/v1/streams/s", SUM)
        body = json.dumps({"n": 5}).encode()
        connection, _ = begin_post(server, "/v1/streams/s", len(body))
        stopping = threads.submit(server.stop)
        while listening(server.port):
            time.sleep(0.05)
        connection.sendall(body)
        assert b" 200 " in connection.recv(4096)
        connection.close()
        assert stopping.result() == 0
    with rillfold.open(server.store) as db:
        assert db.stats.query("s", "m").rows[0].value == 5


def test_keys_with_escapes_that_are_not_utf8_are_told_apart():
    def key(spelt):
        headers = {b"idempotency-key": spelt}
        return wire(send_events).decode({"stream": "s"}, b"", headers, b"").idempotency_key

    assert key(b"batch%e8") != key(b"batch%e9")
