import asyncio
import shutil
import time

import pytest

import rillfold
from rillfold import limits
from rillfold.cold import scrub, upkeep
from rillfold.cold.service import Cold
from rillfold.operations.cluster import singletons
from rillfold.times import now_us
from tests.support.sites import flip, noise

slow = pytest.mark.slow


async def test_it_restores_every_shard_to_the_byte(cold, disks):
    await cold.put("blob", noise(5000))
    before = {path: path.read_bytes() for path in disks.files()}
    shutil.rmtree(disks.sites[0])
    block, label, *_ = disks.shards()
    flip(block, 900)
    flip(label, 8 * label.stat().st_size - 1)
    assert [(await cold.scrub(quick=quick)).repaired for quick in (True, False, False)] == [6, 2, 0]
    assert {path: path.read_bytes() for path in before} == before


async def test_what_is_lost_is_named_and_left_as_it_is(cold, disks, monkeypatch):
    monkeypatch.setattr(scrub, "UNFINISHED_S", 0)
    await cold.put("blob", noise(5000))
    for path in disks.shards()[:10]:
        flip(path, 900)
    (stranger := disks.sites[0] / "blobs" / "notes.txt").write_text("not ours")
    assert (await cold.scrub()).lost_names == ["blob"]
    await cold.scrub(quick=True)
    assert (await cold.status()).lost == 1
    assert len(disks.shards()) == 18 and stranger.exists()


async def test_a_delete_is_forgotten_only_late_and_with_every_site_up(cold, disks, monkeypatch):
    def marks():
        return [path for path in disks.files() if path.suffix == ".deleted"]

    await cold.put("blob", b"data")
    await cold.delete("blob")
    await cold.scrub()
    monkeypatch.setattr(scrub, "now_us", lambda: now_us() + limits.BLOB_DELETE_S * 10**6)
    with disks.down(disks.sites[0]):
        await cold.scrub()
    assert len(marks()) == 3
    await cold.scrub(quick=True)
    assert not marks()


@slow
async def test_it_keeps_to_its_rate(cold):
    await cold.put("blob", noise(2_000_000))
    began = time.monotonic()
    found = await cold.scrub(mb_per_s=10)
    assert found.read_bytes > 4_000_000 and time.monotonic() - began > 0.4
    for endless in (0, 1e-70):
        with pytest.raises(rillfold.Invalid, match="rate"):
            await cold.scrub(mb_per_s=endless)


@slow
async def test_the_schedule_passes_from_one_process_to_the_next(cold, disks, monkeypatch):
    monkeypatch.setattr(scrub, "PAGE_S", 0)
    for name in "abc":
        await cold.put(name, noise(5000))
    flip(disks.shards()[-1], 900)
    steps = 0
    while await Cold(disks.sites).upkeep.step():
        steps += 1
    assert steps == 8, "a quick and a full scrub, each of three pages and an empty one"
    assert (await cold.status()).scrubbed and (await cold.scrub()).repaired == 0


@slow
async def test_the_job_is_a_singleton_and_refills_a_site_that_is_back(
    adb, disks, service, monkeypatch
):
    monkeypatch.setattr(upkeep, "IDLE_S", 0.01)
    with disks.down(disks.sites[0]):
        await adb.cold.put("blob", b"data")
        while await service.upkeep.step():
            pass
        assert (await adb.cold.status()).degraded == 1
    job = asyncio.create_task(singletons(adb.backend.store)["scrub"]())
    async with asyncio.timeout(60):
        while (await adb.cold.status()).degraded:
            await asyncio.sleep(0.02)
    job.cancel()
    assert len(disks.shards()) == 18


@pytest.mark.parametrize("order", [(1, 2, 0), (0, 2, 1)])
async def test_sites_named_in_another_order_move_nothing(cold, disks, order):
    """If they did, two scrubs could each remove the copies that the other had kept."""
    await cold.put("blob", data := noise(5000))
    before, other = disks.shards(), Cold([disks.sites[n] for n in order]).upkeep
    found = await other.scrub(None, None, quick=False)
    assert (found.repaired, found.degraded, disks.shards()) == (0, 0, before)
    shutil.rmtree(disks.sites[0])
    assert (await other.scrub(None, None, quick=True)).repaired == 6
    assert disks.shards() == before and await cold.get("blob") == data


@slow
async def test_shards_that_are_crowded_into_one_site_are_spread_again(cold, disks):
    await cold.put("blob", b"data")
    a, b, _ = disks.sites
    shutil.copytree(a, b, dirs_exist_ok=True)
    shutil.rmtree(a)
    await cold.scrub(quick=True)
    assert [len(disks.shards(site)) for site in disks.sites] == [6, 6, 6]
    assert len({path.name for path in disks.shards()}) == 18
