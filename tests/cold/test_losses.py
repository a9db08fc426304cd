"""What a blob survives, and that it is never read wrong."""

import itertools
import random
import shutil

import pytest

import rillfold
from rillfold.cold import shards
from rillfold.cold.service import Cold
from rillfold.cold.shards import STRIPE_BYTES
from tests.support.sites import flip, noise

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize("size", [0, 1, 10, STRIPE_BYTES - 1, STRIPE_BYTES, 3 * STRIPE_BYTES + 1])
async def test_any_size_and_range_reads_back(cold, size):
    data, rng = noise(size), random.Random(size)
    stored = await cold.put("blob", data)
    assert (stored.size_bytes, stored.shards, stored.unreached) == (size, 18, [])
    assert await cold.get("blob") == data
    edges = [0, 1, size, size + 1, STRIPE_BYTES, STRIPE_BYTES + 1, rng.randrange(size + 1)]
    for start, end in itertools.combinations(sorted(edges), 2):
        assert await cold.get("blob", start, end) == data[start:end]


async def test_it_takes_just_over_twice_the_size(cold, disks):
    await cold.put("blob", bytes(100_000))
    assert 200_000 < sum(path.stat().st_size for path in disks.files()) < 210_000
    assert [len(disks.shards(site)) for site in disks.sites] == [6, 6, 6]


def test_the_code_recovers_from_every_loss_of_a_site_and_three_shards():
    fragments = shards.encode(data := noise(1000))
    for site in range(3):
        for kept in itertools.combinations(fragments[: site * 6] + fragments[site * 6 + 6 :], 9):
            assert shards.decode(list(kept)) == data


@slow
async def test_a_site_and_three_shards_may_go_but_not_a_fourth(cold, disks):
    await cold.put("blob", data := noise(STRIPE_BYTES + 5))
    rng = random.Random(1)
    for site in disks.sites * 20:
        *three, fourth = rng.sample(sorted({*disks.shards()} - {*disks.shards(site)}), 4)
        with disks.hidden(site, *three):
            assert await cold.get("blob") == data
            with disks.hidden(fourth), pytest.raises(rillfold.Unreadable, match=r"9 .* only 8"):
                await cold.get("blob")


@slow
async def test_a_flipped_bit_anywhere_is_read_past_even_with_a_site_gone(cold, disks):
    await cold.put("blob", data := noise(300))
    shutil.rmtree(disks.sites[0])
    first, rng = min(disks.shards(), key=lambda path: path.suffix), random.Random(2)
    flips = [(first, 8 * byte + byte % 8) for byte in range(first.stat().st_size)]
    flips += [(path, rng.randrange(8 * path.stat().st_size)) for path in disks.files() * 3]
    for path, bit in flips:
        flip(path, bit)
        assert await cold.get("blob") == data
        flip(path, bit)


@slow
async def test_damage_costs_a_block_and_not_its_whole_shard(cold, disks):
    await cold.put("blob", data := noise(2 * STRIPE_BYTES))
    for number, path in enumerate(disks.shards()):
        flip(path, 8 * (1000 + number % 2 * 200_000))
    assert await cold.get("blob") == data
    assert (await cold.scrub(mb_per_s=1e4)).repaired == 18
    with disks.hidden(disks.sites[1]):
        assert await cold.get("blob") == data


@slow
async def test_too_much_damage_late_in_a_blob_leaves_no_file(cold, disks, tmp_path):
    await cold.put("blob", noise(2 * STRIPE_BYTES))
    for path in disks.shards()[:10]:
        flip(path, 8 * 200_000)
    (out := tmp_path / "out").mkdir()
    (out / "file").write_text("before")
    with pytest.raises(rillfold.Unreadable, match="only 8"):
        await cold.download("blob", out / "file")
    assert [path.read_text() for path in out.iterdir()] == ["before"]


async def test_shards_that_are_swapped_cut_or_of_another_blob_count_as_damage(cold, disks):
    await cold.put("blob", data := noise(5000))
    own = sorted(disks.shards(), key=lambda path: path.suffix)
    await cold.put("other", noise(5000, 1))
    shutil.copy(next(p for p in disks.shards() if p not in own and p.suffix == ".00"), own[0])
    shutil.copy(own[17], own[1])
    own[2].write_bytes(own[2].read_bytes()[:100])
    own[3].write_bytes(b"")
    assert await cold.get("blob") == data
    assert (await cold.scrub()).repaired == 4


async def test_a_faulty_decoder_is_caught(cold, monkeypatch):
    await cold.put("blob", b"right")
    monkeypatch.setattr(shards, "decode", lambda _: b"wrong")
    with pytest.raises(rillfold.Unreadable, match="checksum"):
        await cold.get("blob")


async def test_a_newer_format_is_refused_and_not_scrubbed_away(cold, disks, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shards, "FORMAT_VERSION", 2)
        await cold.put("blob", b"from the future")
    with pytest.raises(rillfold.Unreadable, match="Upgrade"):
        await cold.get("blob")
    assert (await cold.scrub()).lost_names == ["blob"] and len(disks.shards()) == 18


async def test_the_shards_alone_restore_everything_in_any_order_of_sites(cold, disks, tmp_path):
    await cold.put("a/blob", data := noise(999))
    for path in {*disks.files()} - {*disks.shards()}:
        path.unlink()
    other = Cold([disks.sites[2], tmp_path / "new", disks.sites[0]])
    assert [(blob.name, blob.size_bytes) async for blob in other.list()] == [("a/blob", 999)]
    assert (await other.upkeep.scrub(None, None, quick=False)).degraded == 0
    for site in (disks.sites[2], tmp_path / "new", disks.sites[0]):
        assert len(disks.shards(site)) == 6
    assert [piece async for piece in (await other.get("a/blob")).pieces] == [data]


@slow
async def test_a_site_of_six_folders_puts_a_shard_on_each(disks, tmp_path):
    sites = [[site / str(disk) for disk in range(6)] for site in disks.sites]
    spelt = ",".join("+".join(map(str, site)) for site in sites)
    async with rillfold.open_async(":memory:", sites=spelt, background=False, retry_s=0) as db:
        await db.cold.put("blob", data := noise(5000))
        assert {len(disks.shards(disk)) for site in sites for disk in site} == {1}
        _, b, c = sites
        with disks.down(disks.sites[0]), disks.down(b[0]), disks.down(b[5]), disks.down(c[2]):
            assert await db.cold.get("blob") == data
            assert len((await db.cold.list()).blobs) == 1
            with pytest.raises(rillfold.Unavailable, match=r"Only 9 .* needs 12"):
                await db.cold.put("blob", b"")


async def test_a_range_that_is_ignored_does_not_pass_for_the_range(cold, monkeypatch):
    """HTTP lets a proxy answer a range with the whole."""
    await cold.put("blob", b"Hello, world")
    monkeypatch.setattr("rillfold.operations.cold.span", lambda *_: None)
    with pytest.raises(rillfold.Unsupported, match="Range"):
        await cold.get("blob", 7, 12)
