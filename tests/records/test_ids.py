import asyncio
import os
from random import Random

import pytest

import rillfold
from rillfold.records import ids
from rillfold.records.ids import EPOCH_MS, Ids
from rillfold.times import wall_us


async def test_an_id_is_a_time_a_node_and_a_sequence(adb):
    made = await Ids(adb.backend.store.engine, 5, lambda: (EPOCH_MS + 77) * 1000).take(4098)
    assert made[:2] == [77 << 22 | 5 << 12, 77 << 22 | 5 << 12 | 1]
    assert made[-1] == 78 << 22 | 5 << 12 | 1


@pytest.mark.parametrize("node", [None, 3])
async def test_rivals_for_one_node_with_wild_clocks_never_share_an_id(adb, monkeypatch, node):
    monkeypatch.setattr(ids, "LEASED", range(512, 514))
    monkeypatch.setattr(ids, "ATTEMPTS", 40)
    engine, start_us = adb.backend.store.engine, wall_us()

    async def live_and_restart(random):
        made = []
        for _ in range(2):
            maker = Ids(engine, node, lambda: start_us + random.randrange(-3, 9) * 5_000_000)
            life = [id for _ in range(6) for id in await maker.take(random.randrange(6000))]
            assert life == sorted(life)
            made += life
        return made

    lives = await asyncio.gather(*(live_and_restart(Random(seed)) for seed in range(4)))
    assert len(set().union(*lives)) == sum(map(len, lives)) > 100_000


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("node", ["", "7"])
def test_a_fork_does_not_repeat_its_parents_ids(tmp_path, monkeypatch, node):
    monkeypatch.setenv("RILLFOLD_NODE_ID", node)
    monkeypatch.setattr(Ids, "_now_ms", lambda self: 1000)
    with rillfold.open(tmp_path / "store", background=False) as db:
        made = db.records.new_ids(10)
        if not (child := os.fork()):
            try:
                (tmp_path / "ids").write_text(" ".join(db.records.new_ids(10)))
            finally:
                os._exit(0)
        made += db.records.new_ids(10)
        os.waitpid(child, 0)
    assert len({*made, *(tmp_path / "ids").read_text().split()}) == 30


def test_a_configured_node_cannot_be_one_that_is_leased(monkeypatch):
    monkeypatch.setenv("RILLFOLD_NODE_ID", "512")
    with pytest.raises(rillfold.Invalid, match="from 0 to 511"):
        rillfold.open(":memory:")
