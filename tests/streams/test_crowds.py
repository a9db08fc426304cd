"""Small requests that arrive together must fare as they would one by one."""

import asyncio
import json
import random

import pytest
from msgspec.structs import replace

from rillfold import NotFound, RillfoldError, Unavailable
from rillfold.algebra.aggregates import registry
from rillfold.algebra.aggregates.sums import Sum
from rillfold.operations.store import MEMORY, Store
from rillfold.stats.types import Query
from rillfold.streams import intake
from rillfold.streams.definition import parse_definition
from rillfold.streams.reception import Reception, Request
from rillfold.streams.records import Batch

LINES, JSON = "application/x-ndjson", "application/json"
METRICS = {"total": {"aggregate": "sum", "field": "n", "by": ["tag"]}}
ODD = [
    (b'{"n":[', LINES),
    (b'{"id":"a"}]}{"id":"b"}', LINES),
    (b'{"id":"c","n":{}\n}{"id":"d","n":1}', LINES),
    (b'{"id":"e","n":1}{"id":"f","n":1}\n\n', LINES),
    (b'{"id":"g","n":"many"}', LINES),
    (b'{"id":"h","n":1,"unread":"\xff"}', LINES),
    (b'{"id":"i",\r"n":1}', LINES),
    (b'{"id":"j","n":1}\r\n\r\n{"id":"k","n":2}', LINES),
    (b'{"events":[{"id":"l","n":1}]}', JSON),
    (b'[{"id":"m","n":1},7]', JSON),
    (b'{"id":"n","n":1}', "text/html"),
    (b"id,n\no,5\n", "text/csv"),
    (b"", LINES),
]


def requests(rng, keys):
    for _ in range(60):
        events = [
            {"id": rng.randrange(150), "n": rng.randrange(1000), "tag": rng.choice(["a", "", 1])}
            for _ in range(rng.randint(1, 4))
        ]
        lines = "\n".join(map(json.dumps, events)).encode()
        sound = [(lines, LINES), (lines + b"\n", JSON), (json.dumps(events).encode(), JSON)]
        yield *rng.choice(sound), rng.choice(keys)
    for body, media_type in ODD:
        yield body, media_type, None


async def outcome(sending):
    try:
        return await sending
    except RillfoldError as error:
        return repr(error)


@pytest.fixture
async def streams():
    store = await Store.open(MEMORY)
    yield store.streams
    await store.close()


async def totals(streams, name):
    query = Query(by=["tag"])
    return (await streams.query(name, "total", query, sketches=False)).rows


@pytest.mark.parametrize("keys", [[None], [None, *(b"%d" % n for n in range(40))]])
@pytest.mark.parametrize("reading", [{}, {"id": "{id}"}])
async def test_a_crowd_has_the_replies_and_totals_of_a_queue(streams, keys, reading):
    rng = random.Random(len(keys))
    rng.shuffle(sent := list(requests(rng, keys)))
    definition = parse_definition({"metrics": METRICS, **reading})
    queue = await streams.define("queue", definition)
    await streams.define("crowd", definition)

    expected = [await outcome(streams.send(queue, *request)) for request in sent]
    assert await asyncio.gather(*[outcome(streams.receive("crowd", *r)) for r in sent]) == expected
    assert await totals(streams, "crowd") == await totals(streams, "queue") != []

    crowd = await streams.get("crowd")
    for request in (request for request in sent if request[2]):
        await streams.send(crowd, *request)
    assert await totals(streams, "crowd") == await totals(streams, "queue")


async def test_a_crowd_shares_batches_of_bounded_size(streams):
    stream = await streams.define("s", parse_definition({"metrics": METRICS}))
    sending = [streams.receive("s", b"{}\n" * 1000, LINES, None) for _ in range(12)]
    assert await asyncio.gather(*sending) == [1000] * 12
    records = (await streams.log.read(stream.topic, 0, 0, 2**30)).records
    counts = [Batch.decode(record.payload).count for record in records]
    assert len(counts) == 2 and sum(counts) == 12_000 and max(counts) <= intake.BATCH_ROWS


async def test_all_of_a_crowd_learn_that_there_is_no_stream(streams):
    sending = [streams.receive("s", b"{}", LINES, None) for _ in range(2)]
    assert [*map(type, await asyncio.gather(*sending, return_exceptions=True))] == [NotFound] * 2


async def test_a_fault_that_one_request_meets_is_its_own(streams, monkeypatch):
    class Fussy(Sum):
        def prepare(self, samples):
            if 13 in samples.values:
                raise ZeroDivisionError
            return super().prepare(samples)

    monkeypatch.setitem(registry._classes, "fussy", Fussy)
    metrics = {"total": METRICS["total"] | {"aggregate": "fussy"}}
    await streams.define("s", parse_definition({"metrics": metrics}))
    sending = [streams.receive("s", b'{"n":%d}' % n, LINES, None) for n in (1, 13, 2)]
    first, fault, last = await asyncio.gather(*sending, return_exceptions=True)
    assert (first, type(fault), last) == (1, ZeroDivisionError, 1)
    assert [row.value for row in await totals(streams, "s")] == [3]


@pytest.mark.parametrize("reading", [{}, {"id": "{id}"}])
async def test_a_lost_partition_fails_only_the_requests_that_need_it(streams, reading):
    stream = await streams.define("s", parse_definition({"metrics": METRICS, **reading}))

    async def get():
        return replace(stream, partitions=4)

    async def append(stream, parcels):
        if any(parcel.partition == 0 for parcel in parcels):
            raise Unavailable("The partition has no leader.")

    send = Reception(get, append).send
    sent = [Request(b'{"id":%d}' % n, LINES, b"%d" % n) for n in range(20)]
    alone = [await outcome(send(request)) for request in sent]
    assert 0 < alone.count(1) < len(sent)
    assert await asyncio.gather(*[outcome(send(request)) for request in sent]) == alone


@pytest.mark.parametrize("turns", range(1, 6))
async def test_a_caller_that_gives_up_leaves_the_others_their_append(streams, turns):
    await streams.define("s", parse_definition({"metrics": METRICS}))
    quitter, stayer = (
        asyncio.create_task(streams.receive("s", body, LINES, None))
        for body in (b'{"n":0}', b'{"n":5}')
    )
    for _ in range(turns):
        await asyncio.sleep(0)
    quitter.cancel()
    assert await stayer == 1
    assert [row.value for row in await totals(streams, "s")] == [5]
