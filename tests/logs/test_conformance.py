"""One suite for every log."""

import asyncio
import os
import time
import uuid

import pytest

from rillfold.logs.contract import RECORD_BYTES, SOURCE_BYTES, Topic

NOW = int(time.time()) * 10**6


@pytest.fixture
def topic():
    return Topic(uuid.uuid4().hex, 1)


async def read_all(log, topic, offset=0):
    [[extent]] = await log.extents([topic])
    records = []
    while offset < extent.end:
        fetched = await log.read(topic, 0, offset, 2**20)
        assert fetched.source == extent.source
        records += fetched.records
        offset = fetched.end
    return records


async def test_records_come_back_in_order_with_their_times(log, topic):
    await log.append(topic, NOW, [(0, b"a"), (0, b"b")])
    await log.append(topic, NOW + 1, [(0, b"c")])
    records = await read_all(log, topic)
    assert [record[1:] for record in records] == [(NOW, b"a"), (NOW, b"b"), (NOW + 1, b"c")]
    assert await read_all(log, topic, records[1].offset) == records[1:]


async def test_concurrent_appends_each_get_their_own_offset(log, topic):
    await asyncio.gather(*(log.append(topic, NOW, [(0, b"%d" % n)]) for n in range(200)))
    records = await read_all(log, topic)
    assert sorted(int(record.payload) for record in records) == list(range(200))
    assert [record.offset for record in records] == sorted({record.offset for record in records})


async def test_the_largest_record_is_read_whatever_the_budget(log, topic):
    payload = os.urandom(RECORD_BYTES)
    await log.append(topic, NOW, [(0, payload)])
    assert (await log.read(topic, 0, 0, 1)).records[0].payload == payload


async def test_trim_stops_at_the_offset_or_the_time(log, topic):
    for n in range(5):
        await log.append(topic, NOW + n * 10**6, [(0, b"%d" % n)])
    await log.trim(topic, 0, 1, NOW + 10**9)
    assert (await log.read(topic, 0, 0, 2**20)).start == 1
    await log.trim(topic, 0, 5, NOW + 3 * 10**6)
    assert [record.payload for record in await read_all(log, topic)] == [b"3", b"4"]
    await log.trim(topic, 0, 5, NOW + 10**9)
    [[extent]] = await log.extents([topic])
    assert (extent.start, extent.end) == (5, 5)
    assert (await log.read(topic, 0, 0, 2**20))[1:] == (5, 5, [])


async def test_a_re_created_topic_is_a_new_source(log, topic):
    await log.append(topic, NOW, [(0, b"old")])
    [[before]] = await log.extents([topic])
    await log.drop(topic)
    await log.drop(topic)
    await log.append(topic, NOW, [(0, b"new")])
    [[after]] = await log.extents([topic])
    assert before.source != after.source
    assert len(after.source) == SOURCE_BYTES
    assert [record.payload for record in await read_all(log, topic)] == [b"new"]
