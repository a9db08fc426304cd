"""One suite for every engine, against the naive model."""

import asyncio
import math
import random
import time

import pytest

from rillfold.engines.contract import KEY_BYTES, STAMP_MAX, Guarded, Slice, Window, prefixed
from rillfold.engines.purge import pages, purge_rows, purge_sets
from rillfold.engines.sqlite import paging
from rillfold.errors import Unsupported
from tests.support.model import ModelRows, ModelSets

NAMES = [b"", b"a", b"a\0", b"a\0b", b"a+", b"a-", b"ab", b"b", b"{*}[?]\\", b"\xc3\xa9", b"\xff"]
SCORES = [-1e308, -1.5, 0.0, 5e-324, 0.1, 1.0, 2.0, 1799083019123456.0, 1799083019123457.0, 1e308]
STAMPS = [-STAMP_MAX, -1, 0, 1, 2, 2**53, 2**53 + 1, STAMP_MAX - 1, STAMP_MAX]
VALUES = [None, b"", b"\0", b"x", b"xy", b"Z", b"\xff", b"x" * 3000, b"x" * 3001]


async def everything(primitive, space, prefix=b""):
    scan = pages(lambda cursor: primitive.scan(space, cursor, prefix))
    return {tuple(item) async for page in scan for item in page}


def random_window(rng, keyed):
    def bound():
        place = (rng.choice(SCORES), rng.choice(NAMES), rng.choice(NAMES))
        return rng.choice([None, None, place[:2], place if keyed else None])

    return Window(rng.choice([0, 1, 2, 3, 7, 200]), bound(), bound(), rng.random() < 0.4)


@pytest.mark.parametrize("seed", range(3))
async def test_sets_agree_with_the_model(engine, space, seed):
    rng, model = random.Random(seed), ModelSets()
    for _ in range(30):
        scores = rng.sample(SCORES, 2) if seed else SCORES[4:6]
        entries = [
            (rng.choice(NAMES), rng.choice(NAMES), rng.choice(scores), rng.random() < 0.2)
            for _ in range(rng.randrange(12))
        ]
        model.write(entries)
        await engine.sets.write(space, entries)

        members = [(rng.choice(NAMES), rng.choice(NAMES)) for _ in range(rng.randrange(9))]
        assert await engine.sets.lookup(space, members) == list(map(model.marks.get, members))
        keys = rng.choices(NAMES, k=rng.randrange(14))
        for distinct in (False, True):
            window = random_window(rng, keyed=not distinct)
            found, missing = await engine.sets.merge(space, keys, window, distinct=distinct)
            assert (found, list(missing)) == (model.merge(keys, window, distinct), [])
        window = random_window(rng, keyed=True)
        found, _ = await engine.sets.select(space, keys, window)
        assert found == {key: model.merge([key], window) for key in keys}
    assert await everything(engine.sets, space) == model.entries()


@pytest.mark.parametrize("deleted_first", [False, True])
async def test_a_delete_wins_a_tie(engine, space, deleted_first):
    for deleted in (deleted_first, not deleted_first):
        await engine.sets.write(space, [(b"k", b"m", 123.0, deleted)])
    assert await engine.sets.lookup(space, [(b"k", b"m")]) == [(123.0, True)]
    assert (await engine.sets.merge(space, [b"k"], Window(10))).found == []


@pytest.mark.parametrize("ascending", [False, True])
async def test_paging_through_long_ties_shared_by_many_keys(engine, space, ascending):
    keys = [b"key%d" % n for n in range(12)]
    members = [b"%03d" % n for n in range(130)]
    await engine.sets.write(space, [(key, m, 5.0, False) for key in keys for m in members])
    seen, edge = [], None
    while True:
        window = Window(25, above=edge, ascending=True) if ascending else Window(25, below=edge)
        hits, _ = await engine.sets.merge(space, keys, window, distinct=True)
        seen += hits
        if len(hits) < 25:
            break
        edge = hits[-1][:2]
    assert seen == sorted([(5.0, member, b"key9") for member in members], reverse=not ascending)


async def test_a_fan_in_over_thousands_of_keys(engine, space):
    rng, model = random.Random(1), ModelSets()
    keys = [b"%d" % n for n in range(2500)]
    entries = [(key, b"%d" % rng.randrange(50), float(rng.randrange(99)), False) for key in keys]
    model.write(entries)
    await engine.sets.write(space, entries)
    for distinct in (False, True):
        found, _ = await engine.sets.merge(space, keys + keys, Window(60), distinct=distinct)
        assert found == model.merge(keys, Window(60), distinct)
    assert await everything(engine.sets, space) == model.entries()


async def test_trim_frees_what_is_below(engine, space):
    entries = [(key, b"%d" % n, float(n), n % 2 == 0) for key in (b"a", b"b") for n in range(6)]
    await engine.sets.write(space, entries)
    await engine.sets.trim(space, [b"a", b"absent"], 3.0)
    assert await everything(engine.sets, space) == set(entries[3:])
    await engine.sets.trim(space, [b"b"], math.inf)
    assert await everything(engine.sets, space) == set(entries[3:6])


@pytest.mark.parametrize("seed", range(3))
async def test_rows_agree_with_the_model(engine, space, seed):
    rng, model = random.Random(seed), ModelRows()
    keys = NAMES[:5]
    for _ in range(30):
        stamps = rng.sample(STAMPS, 2) if seed else [7]
        cells = [
            (rng.choice(keys), rng.choice(NAMES), rng.choice(stamps), rng.choice(VALUES), 0)
            for _ in range(rng.randrange(12))
        ]
        model.write(cells)
        await engine.rows.write(space, cells)

        places = [(rng.choice(keys), rng.choice(NAMES)) for _ in range(rng.randrange(9))]
        assert await engine.rows.get(space, places) == [model.get(*place) for place in places]
        slices = [
            Slice(
                rng.choice(keys),
                rng.choice([b"", *NAMES[:6]]),
                rng.choice([None, None, None, *NAMES]),
                rng.choice([None, 0, 1, 3]),
                rng.random() < 0.4,
            )
            for _ in range(rng.randrange(5))
        ]
        for deleted in (False, True):
            expected = [model.read(part, deleted) for part in slices]
            assert await engine.rows.read(space, slices, deleted=deleted) == expected
    assert await everything(engine.rows, space) == model.all()


async def test_a_wide_row_with_many_deletes(engine, space):
    cells = [(b"k", b"%05d" % n, 1, b"v" if n % 1000 == 999 else None, 0) for n in range(6000)]
    await engine.rows.write(space, cells)
    [first, every] = await engine.rows.read(space, [Slice(b"k", limit=2), prefixed(b"k", b"0")])
    assert [column for column, _, _ in first] == [b"00999", b"01999"]
    assert len(every) == 6
    assert await everything(engine.rows, space) == set(cells)
    assert await engine.rows.get(space, [cell[:2] for cell in cells]) == [c[2:4] for c in cells]


async def test_the_longest_keys_and_large_values(engine, space):
    name, value = b"\xff" * KEY_BYTES, random.Random(0).randbytes(2**20)
    await engine.rows.write(space, [(name, name, 1, value, 0)])
    await engine.sets.write(space, [(name, name, 1.0, False)])
    assert await engine.rows.read(space, [Slice(name)]) == [[(name, 1, value)]]
    assert (await engine.sets.merge(space, [name], Window(1))).found == [(1.0, name, name)]
    assert await everything(engine.sets, space, b"\xff") == {(name, name, 1.0, False)}


@pytest.mark.slow
async def test_an_expired_cell_reads_as_never_written(engine, space):
    now = int(time.time())
    lasting = [(b"k", b"later", 1, b"v", now + 3600), (b"k", b"never", 1, b"v", 0)]
    await engine.rows.write(space, [*lasting, (b"k", b"past", 1, b"v", now - 5)])
    await engine.rows.write(space, [(b"k", b"soon", 1, b"v", now + 1)])
    await asyncio.sleep(now + 2.1 - time.time())
    assert await engine.rows.get(space, [(b"k", b"past"), (b"k", b"soon")]) == [None, None]
    [columns] = await engine.rows.read(space, [Slice(b"k")], deleted=True)
    assert columns == [(b"later", 1, b"v"), (b"never", 1, b"v")]
    assert await everything(engine.rows, space) == set(lasting)


async def test_spaces_and_primitives_are_apart(engine, space):
    await engine.sets.write(space, [(b"xk", b"m", 1.0, False)])
    await engine.rows.write(space, [(b"xr", b"m", 1, b"v", 0)])
    assert await engine.sets.lookup(space + "x", [(b"k", b"m"), (b"xk", b"m")]) == [None, None]
    assert await engine.rows.get(space, [(b"xk", b"m")]) == [None]
    assert await everything(engine.rows, space[:-1]) == set()
    assert len(await everything(engine.sets, space)) == 1


@pytest.mark.parametrize(
    "prefixes", [(b"a",), (b"a\0",), (b"{*}[",), (b"\xff",), (b"\xff", b"a\0", b"a"), ()]
)
async def test_purging_prefixes_leaves_the_rest(engine, space, prefixes, monkeypatch):
    monkeypatch.setattr(paging, "SCAN_ROWS", 2)
    await engine.sets.write(space, [(key, b"m", 1.0, False) for key in NAMES])
    await engine.rows.write(space, [(key, b"c", 1, b"v", 0) for key in NAMES])
    await purge_sets(engine, space, *prefixes)
    await purge_rows(engine, space, *prefixes)
    kept = {key for key in NAMES if not key.startswith(prefixes)}
    for primitive in (engine.sets, engine.rows):
        assert {item[0] for item in await everything(primitive, space)} == kept


@pytest.fixture
def guarded(engine):
    try:
        return engine.guarded
    except Unsupported as reason:
        pytest.skip(str(reason))


async def test_a_guarded_row_changes_only_from_the_expected_version(guarded, space):
    assert await guarded.get(space, [b"k"]) == [Guarded(0, {})]
    assert not await guarded.swap(space, b"k", 1, 2, {b"a": b"no"})
    assert await guarded.swap(space, b"k", 0, 5, {b"a": b"1", b"": b""})
    assert not await guarded.swap(space, b"k", 0, 1, {b"a": b"no"})
    assert await guarded.swap(space, b"k", 5, 6, {b"a": None, b"b": b"2"})
    assert await guarded.swap(space, b"", 0, 1, {})
    rows = {b"k": Guarded(6, {b"": b"", b"b": b"2"}), b"": Guarded(1, {})}
    assert await guarded.get(space, list(rows)) == list(rows.values())
    scan = pages(lambda cursor: guarded.scan(space, cursor))
    assert {key: row async for page in scan for key, row in page} == rows


async def test_one_of_many_racing_swaps_wins(guarded, space):
    racers = [guarded.swap(space, b"k", 0, 1, {b"owner": b"%d" % n}) for n in range(8)]
    won = await asyncio.gather(*racers)
    assert sum(won) == 1
    assert await guarded.get(space, [b"k"]) == [Guarded(1, {b"owner": b"%d" % won.index(True)})]
