"""Whatever bytes a user's topic holds, folding goes on, to one result however runs are cut."""

import random

import pytest

from rillfold.logs.contract import Fetched, Record
from rillfold.operations.store import MEMORY, Store
from rillfold.stats.query import answer
from rillfold.stats.types import Query
from rillfold.streams import dead_letters, revision
from rillfold.streams.definition import parse_definition
from rillfold.streams.progress import Position
from rillfold.times import LATEST_US, now_us

METRICS = {
    "count": {"aggregate": "count", "by": ["tag"]},
    **{name: {"aggregate": name, "field": "x"} for name in ("sum", "quantiles", "unique", "last")},
}
VALUES = [
    *(b"1", b"-2.5", b"1e999", b"1e200", b"9" * 400, b"null", b"true", b"[]", b'{"a": 1}', b"NaN"),
    *(b'""', b'"2026-01-01"', b'"0001-01-01"', b'"\\ud800"', b'"\\u0000"', b'"\xc3\xa9"'),
    *(b'"%s"' % (b"a" * 2000), b"[" * 200 + b"]" * 200, b"1767225600", b"1767225601"),
]
DAMAGE = [b"\n", b"\r", b"\0", b"\xff", b"}", b"{", b'"', b"{}", b" "]


def payload(chance):
    fields = [(name, chance.choice(VALUES)) for name in (b"t", b"x", b"tag", b"id")]
    text = b"{%s}" % b",\n".join(b'"%s": %s' % field for field in fields if chance.random() < 0.9)
    cut = chance.randrange(len(text) + 1)
    return chance.choice([*[text] * 9, text[:cut], text[:cut] + chance.choice(DAMAGE) + text[cut:]])


async def folded(records, reading, run_records):
    definition = {"source": "t", "metrics": METRICS, "feeds": [{"feed": "{tag}", "id": "{x}"}]}
    blank, history = revision.blank("s", None, 1), revision.History([], [], "")
    stream = revision.revise(blank, parse_definition(definition | reading), history, force=False)
    store = await Store.open(MEMORY)
    try:
        for start in range(0, len(records), run_records):
            run = records[start : start + run_records]
            positions = dict.fromkeys(stream.foldable(stream.views), Position(start))
            fetched = Fetched(bytes(10), start, start + len(run), run)
            await store.streams.folder.fold(stream, 0, fetched, positions)
        stats = [stream.view(view_id).stat for view_id in stream.wanted.metrics.values()]
        rows = [await answer(store.engine, s, Query(), {}, now_us(), sketches=False) for s in stats]
        return rows, await dead_letters.read(store.engine, stream, 1000)
    finally:
        await store.close()


@pytest.mark.parametrize("reading", [{}, {"time": "t"}, {"id": "{id}", "timezone": "Asia/Tokyo"}])
async def test_no_record_stops_a_fold_or_depends_on_its_neighbours(reading):
    chance = random.Random(len(reading))
    times_us = [0, 1_767_225_600_000_000, LATEST_US - 1]
    records = [Record(n, chance.choice(times_us), payload(chance)) for n in range(600)]
    rows, found = await folded(records, reading, 600)
    assert (rows, found) == await folded(records, reading, 37)
    assert 0 < rows[0].rows[0].value < 600
    assert 0 < found.count == len(found.letters) < 600
