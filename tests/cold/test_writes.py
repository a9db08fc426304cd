"""Puts and deletes that meet outages, crashes and each other."""

import asyncio
import errno
import random
import subprocess
import time
from contextlib import nullcontext

import pytest

import rillfold
from rillfold import limits
from rillfold.cold import folder, layout, mounts, scrub, sites
from rillfold.cold.folder import Folder
from rillfold.cold.prefixed import Prefixed
from rillfold.cold.service import Cold
from rillfold.cold.shards import STRIPE_BYTES
from tests.support.server import COMMAND
from tests.support.sites import noise

slow = pytest.mark.slow
SECRET = b"ann@example.com " * 100


async def test_writes_go_on_with_a_site_down_but_not_two(cold, disks):
    a, b, _ = disks.sites
    with disks.down(a):
        stored = await cold.put("blob", b"one")
        assert (stored.shards, stored.unreached) == (12, [str(a)])
        assert (await cold.scrub()).degraded == 1
        with disks.down(b):
            for call in (cold.put("blob", b"two"), cold.get("blob"), cold.get("no"), cold.list()):
                with pytest.raises(rillfold.Unavailable, match="Not a directory"):
                    await call
    assert (await cold.scrub(quick=True)).repaired == 6
    with disks.down(b):
        assert await cold.get("blob") == b"one"


@pytest.mark.parametrize("outage", ["down", "hidden"])
@pytest.mark.parametrize("deletes", [True, False])
async def test_old_bytes_leave_a_site_that_was_away(cold, disks, outage, deletes):
    await cold.put("blob", SECRET)
    away = next(site for site in disks.sites if disks.holding(b"ann@")[0].is_relative_to(site))
    with getattr(disks, outage)(away):
        done = await (cold.delete("blob") if deletes else cold.put("blob", b"clean"))
        assert done.unreached == [str(away)] and not disks.holding(b"ann@")
        await cold.scrub()
    assert disks.holding(b"ann@")
    for _ in range(2):
        for other in disks.sites:
            with disks.down(other):
                assert [b.size_bytes for b in (await cold.list()).blobs] == ([] if deletes else [5])
        await cold.scrub(quick=True)
        assert not disks.holding(b"ann@")
    assert len(disks.shards()) == (0 if deletes else 18)


async def test_a_lost_version_is_an_error_and_not_the_one_before(cold, disks):
    await cold.put("blob", b"old")
    with disks.down(disks.sites[0]):
        await cold.put("blob", b"new")
    with disks.hidden(disks.sites[1]), pytest.raises(rillfold.Unreadable):
        await cold.get("blob")


async def test_a_slow_clock_still_replaces(cold, monkeypatch):
    await cold.put("blob", b"old")
    monkeypatch.setattr(layout, "now_us", lambda: 1)
    await cold.put("blob", b"new")
    assert await cold.get("blob") == b"new"


@slow
@pytest.mark.parametrize("steps", [0, 5, 8, 9, 11, 17, 18, 19, 21, 25, 35])
async def test_a_put_that_stops_at_any_step_leaves_one_whole_version(
    cold, disks, monkeypatch, steps
):
    """A put publishes 18 shards and 3 marks, and then deletes 21 files."""
    await cold.put("blob", SECRET)
    left, running, stuck = steps, 0, asyncio.Event()

    def counted(method):
        async def step(self, *arguments):
            nonlocal left, running
            if (left := left - 1) < 0:
                if len(arguments) > 1 and not isinstance(arguments[1], bytes):
                    async for _ in arguments[1]:
                        pass
                stuck.set()
                await asyncio.Future()
            running += 1
            await method(self, *arguments)
            running -= 1

        return step

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", counted(Folder.put))
        patch.setattr(Folder, "delete", counted(Folder.delete))
        put = asyncio.create_task(cold.put("blob", b"new"))
        await stuck.wait()
        while running:
            await asyncio.sleep(0.005)
        put.cancel()
        await asyncio.wait([put])
    expected = b"new" if steps >= 9 else SECRET
    assert await cold.get("blob") == expected
    monkeypatch.setattr(scrub, "UNFINISHED_S", 0)
    found = await cold.scrub()
    assert (found.lost, found.degraded, len(disks.shards())) == (0, 0, 18)
    assert await cold.get("blob") == expected


@slow
async def test_a_killed_put_changes_nothing_and_its_drafts_are_swept(cold, disks):
    await cold.put("blob", b"old")
    command = [*COMMAND, "cold", "put", "blob", "-", "--sites", disks.option]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(SECRET * 20_000)
        await cold.scrub()
        assert disks.holding(b"ann@"), "a live writer's drafts stay"
        process.kill()
    await cold.scrub()
    assert await cold.get("blob") == b"old" and not disks.holding(b"ann@")


@slow
async def test_racing_puts_reads_and_scrubs_see_only_whole_versions(cold, disks):
    versions = [bytes([n]) * (2000 + n) for n in range(24)]
    await cold.put("blob", versions[0])

    async def write(share):
        own = Cold(disks.sites)
        for data in share:
            await own.put("blob", data)

    async def read():
        while not writing.done():
            assert await cold.get("blob") in versions

    async def mend():
        while not writing.done():
            await cold.scrub()

    writing = asyncio.gather(*(write(versions[n::3]) for n in range(3)))
    await asyncio.gather(writing, read(), mend())
    assert await cold.get("blob") in versions[-3:]
    assert len(disks.shards()) == 18


async def test_a_delete_during_a_repair_is_not_undone(cold, disks, monkeypatch):
    async def write(*arguments):
        written = await real(*arguments)
        with disks.hidden(*disks.shards(disks.sites[0])):  # As if they landed after the delete.
            await cold.delete("blob")
        return written

    await cold.put("blob", SECRET)
    for path in disks.shards(disks.sites[0]):
        path.unlink()
    real = scrub.write
    monkeypatch.setattr(scrub, "write", write)
    await cold.scrub()
    assert not disks.shards() and not (await cold.list()).blobs


@slow
async def test_a_read_that_is_overtaken_keeps_to_its_version(cold):
    await cold.put("blob", data := noise(3 * STRIPE_BYTES))
    pieces = cold.stream("blob")
    first = await anext(pieces)
    await cold.put("blob", b"new")
    assert first + b"".join([piece async for piece in pieces]) == data


@slow
async def test_a_site_that_hangs_is_given_up_and_then_passed_over(cold, service, monkeypatch):
    calls = []

    async def hang(*_):
        calls.append(time.monotonic())
        await asyncio.Future()

    async def attempt(place, step, timeout_s=None):
        return await real(place, step, 0.1 if place is frozen else timeout_s)

    frozen, real = service.sites.places[1], service.sites.attempt
    monkeypatch.setattr(frozen, "put", hang)
    monkeypatch.setattr(service.sites, "attempt", attempt)
    assert (await cold.put("blob", data := noise(8 * STRIPE_BYTES))).shards == 12
    calls.clear()
    assert (await cold.put("next", b"")).unreached == [frozen.location] and not calls
    assert await cold.get("blob") == data


@slow
async def test_a_source_that_fails_writes_nothing(cold, disks):
    def pieces():
        yield bytes(12 * STRIPE_BYTES)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await cold.put("blob", pieces())
    assert not disks.files()


@slow
async def test_random_histories_match_a_dictionary(cold, disks):
    rng, model = random.Random(3), {}
    for step in range(60):
        name = rng.choice(["a", "a/", "a/b", "ab"])
        with disks.down(rng.choice(disks.sites)) if rng.random() < 0.7 else nullcontext():
            if (choice := rng.random()) < 0.5:
                model[name] = noise(step, step)
                await cold.put(name, model[name])
            elif choice < 0.8:
                model.pop(name, None)
                await cold.delete(name)
            else:
                await cold.scrub(quick=step % 2 == 0)
        assert {b.name: await cold.get(b.name) for b in (await cold.list()).blobs} == model
    await cold.scrub()
    assert len(disks.shards()) == 18 * len(model)


@slow
async def test_names_are_only_text(cold, disks, tmp_path):
    names = ["..", "../../x", "/etc/x", "a\0b", "a", "A", "a/", "a//b", "a-", "é%2F?#\n"]
    names += ["/" * 400, "x" * 100, "x" * 400]
    for name in names:
        await cold.put(name, name.encode())
    assert sorted(tmp_path.iterdir()) == disks.sites
    assert [await cold.get(name) for name in names] == [name.encode() for name in names]
    for prefix in ["", "a", "a/", "/", "..", "x" * 100, "b"]:
        found, cursor = [], None
        while True:
            page = await cold.list(prefix, limit=2, cursor=cursor)
            found += [blob.name for blob in page.blobs]
            if not (cursor := page.next):
                break
        assert found == sorted(name for name in names if name.startswith(prefix))
    for name in ["", "x" * 401, "\ud800", None]:
        with pytest.raises(rillfold.Invalid, match="name"):
            await cold.put(name, b"")


async def test_transfers_are_limited_and_give_their_turn_back(cold, monkeypatch):
    monkeypatch.setattr(limits, "BLOB_TRANSFERS", 1)
    await cold.put("blob", b"data")
    await anext(pieces := cold.stream("blob"))
    with pytest.raises(rillfold.Unavailable, match="already moving"):
        await cold.put("other", b"")
    await pieces.aclose()
    await cold.put("other", b"")


@pytest.mark.parametrize(
    ("spelt", "message"),
    [
        ("a,b", "three sites"),
        ("a,b,", "three sites"),
        ("a,b,./a", "overlap"),
        ("a,b,c+b/d", "overlap"),
        ("a,b,cold://c", "a folder or s3://"),
    ],
)
def test_sites_that_would_not_be_three_are_refused(spelt, message):
    with pytest.raises(rillfold.Invalid, match=message):
        sites.Sites(spelt)


@pytest.fixture
def mounted(disks, monkeypatch):
    """The sites that are mount points just now. Each is a disk, with a folder on it."""
    monkeypatch.setattr(mounts, "FSTAB", disks.folder / "fstab")
    monkeypatch.setattr(mounts, "ismount", lambda path: path in found)
    found = set(disks.sites)
    return found


@slow
@pytest.mark.parametrize("restarts", [False, True])
async def test_nothing_is_written_under_a_disk_that_is_not_mounted(disks, mounted, restarts):
    a, b, _ = disks.sites
    cold = Cold(folders := [site / "cold" for site in disks.sites])
    await cold.put("blob", b"old")
    if restarts:
        mounts.FSTAB.write_text("".join(f"/dev/x {s} xfs nofail 0 2\n" for s in disks.sites))
        cold = Cold(folders)
    mounted -= {a, b}
    with disks.hidden(a, b):
        for call in (cold.put("blob", b"new"), cold.delete("blob"), cold.get("other")):
            with pytest.raises(rillfold.Unavailable, match=f"{a} is not mounted"):
                await call
    mounted.add(b)
    with disks.hidden(a):
        assert (await cold.put("other", b"new")).shards == 12
        assert (await cold.upkeep.scrub(None, None, quick=True)).degraded == 2
        assert not a.exists()
    mounted.add(a)
    assert await Prefixed(cold, "").read("blob") == b"old"


def test_only_real_mounts_above_a_folder_are_taken_from_fstab(tmp_path, mounted):
    lines = [f"#/dev/x {tmp_path}/x xfs defaults", "", "/dev/x none swap sw"]
    lines += [f"/dev/x {tmp_path}/x/my\\040disk/ xfs", f"/y {tmp_path}/x none rw,bind"]
    mounts.FSTAB.write_text("\n".join(lines))
    assert mounts.expected(tmp_path / "x/my disk/cold") == [tmp_path / "x/my disk"]
    assert mounts.expected(tmp_path / "x/my disk 2") == []


async def test_a_blob_can_be_deleted_from_full_disks(cold, disks, monkeypatch):
    def write(self, run, target):
        if any(run):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(self, run, target)

    await cold.put("blob", b"data")
    real = folder._Draft.write
    monkeypatch.setattr(folder._Draft, "write", write)
    assert (await cold.delete("blob")).unreached == [] and not disks.shards()


@slow
async def test_a_listing_outlasts_a_put_that_it_caught_unmarked(cold, disks, service):
    for name in "ab":
        await cold.put(name, b"old")
    for path in set(disks.files()) - set(disks.shards()):
        path.unlink()
    await anext(listing := service.list())
    await cold.put("b", b"newer")
    assert [(blob.name, blob.size_bytes) async for blob in listing] == [("b", 5)]
