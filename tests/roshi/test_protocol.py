"""What the recordings leave out: paths, Go's leniencies, limits, guards and metrics."""

import asyncio
import json
import re
import socket

import pytest

from rillfold.engines.contract import KEY_BYTES
from rillfold.server.access import Access
from rillfold.server.roshi import service
from tests.support.farm import client, eventually
from tests.support.roshi import b64, cursor


@pytest.fixture
async def roshi(serve, start_farm):
    return await serve(start_farm([1]))


async def test_paths_and_methods(roshi):
    assert (await roshi.send("POST", "/any/path/", "[]"))[1]["inserted"] == 0
    assert (await roshi.send("POST", "/debug/pprof", "[]"))[0] == 404
    assert await roshi.send("PUT", "/", "[]") == (404, "404 page not found\n")
    assert (await roshi.send("HEAD"))[0] == 404
    assert (await roshi.send("GET", "/a//b/../c", "[]", allow_redirects=False))[0] == 301


async def test_bodies_are_read_as_go_reads_them(roshi):
    body = '[{"KEY": "a\\r\\nw==\\n", "Score": -0.0, "member": null, "more": {}}]'
    assert (await roshi.send("POST", "/", body))[0] == 200
    assert await roshi.records() == {"k": [{"key": b64("k"), "score": 0, "member": ""}]}


@pytest.mark.parametrize(
    "body",
    [
        '[{"key": "", "member": "", "score": 1e999}]',
        '[{"key": "", "member": "", "score": NaN}]',
        '[{"key": "", "member": "", "score": null}]',
        '[{"key": "", "member": "-_8=", "score": 1}]',
        '[{"key": "\\ud800", "member": "", "score": 1}]',
        b'[{"key": "\xff", "member": "", "score": 1}]',
        "[" * 100_000,
    ],
    ids=range(7),
)
async def test_a_bad_body_is_a_400(serve, body):
    status, reply = await (await serve()).send("POST", "/", body)
    assert (status, reply["code"], reply["description"]) == (400, 400, "Bad Request")


async def test_limits_and_odd_cursors(roshi):
    await roshi.insert("a@1", "k" * KEY_BYTES)
    assert (await roshi.send("GET", "/", [b64("k" * (KEY_BYTES + 1))]))[0] == 413
    assert (await roshi.send("GET", "/", [""] * 100_001))[0] == 413
    await roshi.insert("a@1")
    endless = f"start={cursor(float('inf'), '')}&stop={cursor(float('-inf'), '')}"
    assert await roshi.select(endless) == await roshi.select(f"{endless}&coalesce=1") == "a@1"
    assert await roshi.select("limit=1&limit=abc") == "a@1"
    for start in (cursor(float("nan"), ""), f"{2**64}A", "1AYQ"):
        assert (await roshi.send("GET", f"/?start={start}", "[]"))[0] == 400


async def test_numbers_and_durations_are_written_as_go_reads_them(roshi):
    await roshi.insert("a@2 b@1.5 c@1790000000123456768 d@1e21")
    async with roshi.session.get(roshi.url, data=json.dumps([b64("k")])) as reply:
        text = await reply.text()
    scores = re.findall('"score":([^,]*)', text)
    assert scores[1:] == ["1790000000123456768", "2", "1.5"] and "e" in scores[0]
    assert re.fullmatch("[0-9.]+(µs|ms|s)", json.loads(text)["duration"])


async def test_long_pages_and_many_keys(roshi):
    await roshi.insert(" ".join(f"m{n}@{n // 3}" for n in range(2500)))
    keys = ["k", *map(str, range(1200))]
    apart = await roshi.records("limit=9999&offset=5", keys)
    assert len(apart) == 1201 and len(apart["k"]) == 2495
    assert await roshi.records("limit=9999&offset=5&coalesce=true", keys) == apart["k"]


async def test_a_select_is_limited_by_what_it_reads_and_not_by_what_it_asks(roshi, monkeypatch):
    monkeypatch.setattr(service, "SELECT_RECORDS", 20)
    sizes = {"a": 12, "b": 6, "c": 2, "d": 0}
    for key, size in {**sizes, "e": 1}.items():
        await roshi.insert(" ".join(f"m{n}@{n}" for n in range(size)), key)
    apart, merged = await asyncio.gather(
        roshi.records("limit=9999", sizes), roshi.records("limit=9999&coalesce=true", sizes)
    )
    assert ({key: len(page) for key, page in apart.items()}, len(merged)) == (sizes, 20)
    # Together these are over the limit, and each is under it.
    first, second = await asyncio.gather(*(roshi.records("limit=99", k) for k in ("abc", "e")))
    assert (len(first["a"]), len(second["e"])) == (12, 1)
    for query in ("limit=12", "limit=9999", "limit=21&coalesce=true", "offset=20&coalesce=true"):
        status, reply = await roshi.send("GET", f"/?{query}", list(map(b64, "abcde")))
        assert status == 413 and "20 records" in reply["error"]


async def test_one_requests_bad_key_does_not_fail_its_neighbours(serve, start_farm):
    farm = start_farm([1])
    roshi = await serve(farm)
    with client(farm.replicas[0][0]) as redis:
        redis.set("c++", "not a set")
    keys = ["a", "c+", "b"]
    for method, body in (
        ("POST", lambda key: [{"key": b64(key), "score": 1, "member": ""}]),
        ("GET", lambda key: [b64(key)]),
    ):
        replies = await asyncio.gather(*(roshi.send(method, "/", body(key)) for key in keys))
        assert [status for status, _ in replies] == [200, 500, 200]


async def test_web_pages_are_refused_and_a_key_is_enforced(serve):
    roshi = await serve(serving={"access": Access("secret", "reader")})
    right = {"Authorization": "Bearer secret"}
    for headers, status in (
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer reader"}, 403),
        ({**right, "Origin": "https://example.com"}, 403),
        (right, 200),
    ):
        assert (await roshi.send("POST", "/", "[]", headers=headers))[0] == status


async def test_metrics_have_roshis_names(serve, start_farm):
    with socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        statsd.setblocking(False)
        serving = {"statsd": statsd.getsockname(), "statsd_rate": 1, "statsd_prefix": "app."}
        roshi = await serve(start_farm(), serving, hedge_s=60)
        await roshi.insert("a@1 b@2 c@3")
        await roshi.delete("c@3")
        await roshi.select()
        metrics = await roshi.metrics()
        lines = []

        async def received():
            lines.extend(
                (await asyncio.get_running_loop().sock_recv(statsd, 9999)).decode().split()
            )
            return "app.select.returned.count:2|c" in lines

        await eventually(received)
    assert "app.insert.record.count:3|c" in lines
    assert any(re.fullmatch(r"app\.select\.duration:[0-9.]+\|ms", line) for line in lines)
    expected = {"insert_call": 1, "delete_record": 1, "select_send_to": 2, "select_retrieved": 2}
    assert {name: metrics[f"roshiserver_{name}_count"] for name in expected} == expected
    assert metrics['roshiserver_select_duration_nanoseconds{quantile="0.99"}'] > 1000
    assert metrics["roshiserver_insert_call_duration_nanoseconds_count"] == 1
