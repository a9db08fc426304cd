"""Sound requests with one part changed: no 500, and whatever is accepted can be read back."""

import asyncio
import json
import logging
import socket
from urllib.parse import parse_qsl, quote, urlencode

import pytest

import rillfold
from rillfold.operations import all_operations
from rillfold.server.roshi import serving_roshi
from rillfold.server.routes import Routes
from tests.hardness import examples, mutations
from tests.hardness.examples import READS, REMOVALS, WRITES, Example
from tests.hardness.inside import Inside

pytestmark = pytest.mark.slow
OFREP = Example("POST", "/ofrep/v1/evaluate/flags", {"context": {"targetingKey": "a", "plan": 1}})


@pytest.fixture
async def inside(tmp_path):
    sites = examples.sites(tmp_path)
    async with rillfold.open_async(":memory:", sites=sites, background=False) as db:
        yield await Inside(db).filled()


def changed(random, example):
    method, target, body, headers = example
    path, _, query = target.partition("?")
    parts = ["path", *["query"] * 4 * bool(query), *["body"] * 8 * bool(body), *headers]
    part = random.choice(parts)
    if part == "path":
        steps = path.split("/")
        place = random.randrange(min(3, len(steps) - 1), len(steps))
        steps[place] = quote(mutations.text(random, steps[place]), safe="")
        path = "/".join(steps)
    elif part == "query":
        pairs = dict(parse_qsl(query))
        name = random.choice([*pairs])
        query = urlencode({**pairs, name: mutations.text(random, pairs[name])})
    elif part == "body":
        body = (mutations.octets if isinstance(body, bytes) else mutations.as_json)(random, body)
    else:
        headers = {**headers, part: mutations.text(random, headers[part])}
    return Example(method, f"{path}?{query}", body, headers)


def test_every_operation_has_an_example():
    routes = Routes((op.method, op.path, op.name) for op in all_operations())
    given = [*WRITES, *READS, *REMOVALS]
    named = {routes.find(method, target.partition("?")[0])[0] for method, target, *_ in given}
    missing = {op.name for op in all_operations()} - named
    assert missing == {"watch_feed", "switch_feature", "leave_cluster", "down_member"}


async def test_reads(fuzz, inside):
    for example in fuzz.draws(500, [*READS, OFREP]):
        with fuzz.trying(request := changed(fuzz.random, example)):
            await inside.call(*request)
    fuzz.check()


async def test_writes(fuzz, inside):
    for example in fuzz.draws(200, [e for e in WRITES + REMOVALS if e.body or "?" in e.target]):
        with fuzz.trying(request := changed(fuzz.random, example)):
            await inside.call(*request)
            area = request.target.split("/")[2].partition("?")[0]
            await inside.call(*fuzz.random.choice([r for r in READS if area in r.target] or READS))
    fuzz.check()


async def test_cursors(fuzz, inside):
    sound = []
    for example in READS:
        paged = "limit=1" in example.target
        if paged and (cursor := json.loads(await inside.call(*example)).get("next")):
            sound.append((example, cursor))
    assert len(sound) >= 12
    for (method, target, *rest), cursor in fuzz.draws(500, sound):
        target += f"&cursor={quote(mutations.cursor(fuzz.random, cursor))}"
        with fuzz.trying(target):
            await inside.call(method, target, *rest)
    page = json.loads(await inside.call("GET", f"/v1/notifications?{examples.GROUPING}"))
    for mark in fuzz.draws(20, [page["groups"][0]["mark"]]):
        with fuzz.trying(mark := mutations.cursor(fuzz.random, mark)):
            await inside.call("POST", "/v1/notifications/groups/read?feed=a", [mark])
            await inside.call("GET", f"/v1/notifications?{examples.GROUPING}")
    fuzz.check()


async def test_definitions(fuzz, inside):
    """Whatever definition and events are accepted must fold, and answer queries."""
    metrics = examples.DEFINITION["metrics"]
    for name in fuzz.draws(40, [*metrics]):
        definition = {**examples.DEFINITION, "metrics": {"m": metrics[name]}}
        events = examples.EVENTS
        if fuzz.random.random() < 0.6:
            definition = mutations.as_json(fuzz.random, definition)
        else:
            events = mutations.as_json(fuzz.random, events)
        with fuzz.trying((definition, events)):
            await inside.call("PUT", "/v1/streams/new", definition)
            try:
                await inside.call("POST", "/v1/streams/new/events?wait=true", events, examples.JSON)
                await inside.call("GET", "/v1/streams/new/metrics/m")
            finally:
                await inside.call("DELETE", "/v1/streams/new")
    fuzz.check()


async def test_the_roshi_protocol(fuzz, adb, caplog):
    """From the bytes on a socket to the engine."""
    listener = socket.create_server(("127.0.0.1", 0))
    tuples = [{"key": "YQ==", "score": 1.5, "member": "Yg=="}]
    sound = [("POST", "", tuples), ("DELETE", "", tuples), ("GET", "limit=5&offset=1", ["YQ=="])]
    sound.append(("GET", "coalesce=true&start=4611686018427387904AYg==.YQ==&stop=0A", ["YQ=="]))
    async with serving_roshi(adb.backend.store.engine, listener):
        for method, query, body in fuzz.draws(300, sound):
            part = fuzz.random.choice(["query", "body", "bytes"])
            query = quote(mutations.text(fuzz.random, query), "=&%") if part == "query" else query
            body = (
                mutations.as_json(fuzz.random, body)
                if part == "body"
                else json.dumps(body).encode()
            )
            head = f"{method} /?{query} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
            request = head.encode() + body
            request = mutations.octets(fuzz.random, request) if part == "bytes" else request
            with fuzz.trying(request):
                reader, writer = await asyncio.open_connection(*listener.getsockname())
                writer.write(request)
                writer.write_eof()
                reply = await asyncio.wait_for(reader.read(), 60)
                writer.close()
                assert not reply.startswith(b"HTTP/1.1 5") and (reply or part == "bytes"), reply
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
    fuzz.check()
