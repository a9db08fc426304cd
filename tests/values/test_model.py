"""The real storage code over three simulated replicas, with races, partial writes and crashes."""

import asyncio
from random import Random
from types import SimpleNamespace

import pytest

from rillfold import Unavailable
from rillfold.algebra.crdts import GSet, PNCounter
from rillfold.algebra.lww import cell_rank
from rillfold.values import cells, receipts
from rillfold.values.cells import Key
from rillfold.values.changes import Change
from rillfold.values.service import Values


class Replicas:
    """Rows at quorum. A write reaches replicas one by one, and a read goes column by column."""

    def __init__(self, random, failing):
        self.random, self.failing = random, failing
        self.replicas = [{}, {}, {}]
        self.late = []

    async def write(self, space, written):
        def put(replica):
            for key, column, *version in written:
                row = replica.setdefault((space, key), {})
                row[column] = max(version, row.get(column, version), key=lambda v: cell_rank(*v))

        await self._change(put)

    async def drop(self, space, keys):
        await self._change(lambda replica: [replica.pop((space, key), None) for key in keys])

    async def get(self, space, places):
        return [await self._cell(space, *place) for place in places]

    async def read(self, space, slices):
        rows = []
        for key, start, stop, *_ in slices:
            await self._pause()
            names = {name for replica in self._two() for name in replica.get((space, key), ())}
            names = sorted(name for name in names if start <= name and (not stop or name < stop))
            found = [(name, await self._cell(space, key, name)) for name in names]
            rows.append([(name, *version) for name, version in found if version])
        return rows

    async def _cell(self, space, key, column):
        await self._pause()
        versions = [replica.get((space, key), {}).get(column) for replica in self._two()]
        best = max(filter(None, versions), key=lambda v: cell_rank(*v), default=None)
        return best and tuple(best[:2])

    async def _change(self, change):
        first, second, third = self.random.sample(self.replicas, 3)
        for replica in first, second:
            await self._pause()
            if self.random.random() < self.failing:
                self.late.append((change, replica))
                raise Unavailable("The writer crashed.")
            change(replica)
        self.late.append((change, third))

    def _two(self):
        return self.random.sample(self.replicas, 2)

    async def _pause(self):
        if self.late and self.random.random() < 0.05:
            change, replica = self.late.pop(self.random.randrange(len(self.late)))
            change(replica)
        for _ in range(150 if self.random.random() < 0.01 else self.random.randrange(2)):
            await asyncio.sleep(0)


def servers(seed, count, monkeypatch):
    async def identify():
        return "here"

    monkeypatch.setattr(cells, "COMPACT_CELLS", 2)
    monkeypatch.setattr(receipts, "FIRST_PAUSE_S", 0)
    monkeypatch.setattr(receipts, "ROUNDS", 30)
    engine = SimpleNamespace(rows=Replicas(Random(seed), failing=0.03))
    return [Values(engine, identify) for _ in range(count)]


async def succeeds(call):
    try:
        await call
    except Unavailable:
        return False
    return True


async def race_compactors(seed, monkeypatch):
    key, acknowledged = Key(b"k", GSet), set()
    *writers, reader = servers(seed, 4, monkeypatch)

    async def write(server, name):
        for number in range(8):
            (delta := GSet()).add(element := f"{name}{number}")
            if await succeeds(server.cells.merge(key, delta.encode())):
                acknowledged.add(element)

    writing = asyncio.gather(*map(write, writers, "abc", strict=False))
    try:
        while True:
            finished, due = writing.done(), set(acknowledged)
            assert due <= (await reader.cells.read(key)).value, f"seed {seed}"
            if finished:
                break
    finally:
        await writing
    assert len(acknowledged) > 10


@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 120), marks=pytest.mark.slow)])
async def test_every_read_holds_every_acknowledged_write(seeds, monkeypatch):
    for seed in seeds:
        await race_compactors(seed, monkeypatch)


@pytest.mark.parametrize("blind_to", [cells._OPEN, cells._FLOOR], ids=["writer", "reader"])
@pytest.mark.slow
async def test_the_model_catches_one_that_does_not_check(blind_to, monkeypatch):
    stamps = cells.Cells._stamps

    async def blind(self, key, columns):
        found = zip(columns, await stamps(self, key, columns), strict=True)
        return [0 if part == blind_to else stamp for (part, _), stamp in found]

    monkeypatch.setattr(cells.Cells, "_stamps", blind)
    with pytest.raises(AssertionError, match="seed"):
        for seed in range(200):
            await race_compactors(seed, monkeypatch)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 50), marks=pytest.mark.slow)])
async def test_one_key_sent_to_three_servers_at_once_counts_once(seeds, monkeypatch):
    key = Key(b"k", PNCounter)

    async def insist(server, digit):
        change = Change("increment", "counter", 10**digit)
        while not await succeeds(server.change(key, change, b"%d" % digit)):
            pass

    async def send(server):
        for first in 0, 2, 4:
            await asyncio.gather(insist(server, first), insist(server, first + 1))

    for seed in seeds:
        three = servers(seed, 3, monkeypatch)
        await asyncio.gather(*map(send, three))
        assert (await three[0].cells.read(key)).value == 111_111, f"seed {seed}"
