"""One suite for each kind of place, and cold storage on a real S3 server."""

import asyncio

import pytest

import rillfold
from rillfold.cold.locations import open_place
from rillfold.cold.prefixed import Prefixed
from rillfold.cold.shards import STRIPE_BYTES
from rillfold.drill.processes import LOOPBACK, free_port
from tests.support.s3 import BUCKET, KEYS
from tests.support.sites import noise

slow = pytest.mark.slow


@pytest.fixture(params=["folder", *(pytest.param(kind, marks=slow) for kind in ("cold", "s3"))])
def place(request, tmp_path, service):
    if request.param == "s3":
        return open_place(request.getfixturevalue("s3").url())
    location = "cold://some/prefix" if request.param == "cold" else str(tmp_path / "place")
    return open_place(location, lambda prefix: Prefixed(service, prefix))


async def names(place, *arguments):
    return [entry.name async for entry in place.list(*arguments)]


async def test_files_are_put_listed_read_and_deleted(place):
    assert await names(place) == []
    for name in ["d/b", "d/a", "d/e/f", "de", "d/a"]:
        assert await place.put(name, name.encode() * 2) == []
    assert [tuple(entry) async for entry in place.list("d/e")] == [("d/e/f", 10)]
    assert await names(place) == ["d/a", "d/b", "d/e/f", "de"]
    assert await names(place, "d", "d/a") == ["d/b", "d/e/f"]
    assert [await place.read("d/a", *span) for span in [(), (2,), (1, 3), (2, 2), (4, 99)]] == [
        *(b"d/ad/a", b"ad/a", b"/a", b"", b"/a")
    ]
    assert [await place.delete("d/a"), await place.delete("d/a")] == [[], []]
    await place.sweep()
    with pytest.raises(rillfold.NotFound):
        await place.read("d/a")
    for name in ["../out", "/out", "a/./b", ""]:
        with pytest.raises(rillfold.Invalid):
            await place.put(name, b"")


@slow
async def test_a_large_file_is_written_whole_or_not_at_all(place):
    async def pieces(fails):
        for start in range(0, len(data), 500_000):
            yield data[start : start + 500_000][:: -1 if fails else 1]
        if fails:
            raise ZeroDivisionError

    data = noise(7_000_000)
    await place.put("file", pieces(False))
    with pytest.raises(ZeroDivisionError):
        await place.put("file", pieces(True))
    assert await place.read("file") == data and await names(place) == ["file"]


async def test_a_sweep_of_cold_storage_clears_a_site_that_is_back(service, disks):
    place = Prefixed(service, "archive")
    await place.put("file", b"data")
    with disks.down(disks.sites[0]):
        assert await place.delete("file") == [str(disks.sites[0])]
    await place.sweep()
    assert not disks.shards()


@slow
async def test_three_object_stores_lose_one_and_three_shards(s3):
    urls = [s3.url() for _ in range(3)]
    a, b, _ = map(open_place, urls)
    async with rillfold.open_async(":memory:", sites=urls, background=False, retry_s=0) as db:
        await db.cold.put("x/blob", data := noise(10 * STRIPE_BYTES + 7))
        for name in ["x", "x/", "x0", "/" * 400]:
            await db.cold.put(name, b"small")
        assert [blob.name for blob in (await db.cold.list("x")).blobs] == [
            "x",
            "x/",
            "x/blob",
            "x0",
        ]
        ordered = [blob.name for blob in (await db.cold.list()).blobs]
        for start in range(len(ordered)):
            rest = db.backend.store.cold.list("", ordered[start])
            assert [blob.name async for blob in rest] == ordered[start + 1 :]
        for name in await names(a):
            await a.delete(name)
        first, second, third, fourth = [e.name async for e in b.list() if e.size_bytes > 9999][:4]
        await b.delete(first)
        await b.put(second, (await b.read(second))[:1000])
        await b.put(third, b"\xff" + (await b.read(third))[1:][::-1])
        assert await db.cold.get("x/blob") == data
        kept = await b.read(fourth)
        await b.delete(fourth)
        with pytest.raises(rillfold.Unreadable, match="only 8"):
            await db.cold.get("x/blob")
        await b.put(fourth, kept)
        found = await db.cold.scrub(mb_per_s=1e4)
        assert (found.blobs, found.repaired, found.degraded) == (5, 5 * 6 + 3, 0)
        assert await db.cold.get("x/blob", 3_000_000, 3_000_100) == data[3_000_000:3_000_100]
        await db.cold.delete("x/blob")
        assert max([entry.size_bytes async for entry in a.list()]) < 9999


@slow
async def test_writes_go_on_when_an_object_store_refuses_the_keys(s3, disks, monkeypatch):
    monkeypatch.setenv("STALE_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("STALE_SECRET_ACCESS_KEY", "out-of-date")
    sites = [s3.url().replace("LOOPBACK", "STALE"), s3.url(), disks.sites[0]]
    async with rillfold.open_async(":memory:", sites=sites, background=False) as db:
        assert (await db.cold.put("blob", b"data")).unreached == sites[:1]
        assert await db.cold.get("blob") == b"data"
        problem, *others = [place.problem for place in (await db.cold.status()).places]
        assert problem and "out-of-date" not in problem and others == [None, None]


@pytest.mark.parametrize("character", "\t\n\x7f")
def test_a_prefix_with_a_control_character_is_refused(character, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "key")
    with pytest.raises(rillfold.Invalid, match="control character"):
        open_place(f"s3://bucket/a/{character}?endpoint=http://127.0.0.1:1")


def test_a_bucket_without_keys_is_refused_before_any_client_exists():
    with pytest.raises(rillfold.Invalid, match="UNSET_ACCESS_KEY_ID"):
        open_place(f"s3://bucket?endpoint=http://{LOOPBACK}:{free_port()}&credentials=UNSET")


@pytest.mark.parametrize("endpoint", ["me:hush@host", ":hush@host", "[hush", "host:hush"])
def test_a_bad_endpoint_is_refused_and_not_repeated(endpoint, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(rillfold.Invalid, match="endpoint is written") as refusal:
        open_place(f"s3://bucket?endpoint=http://{endpoint}&credentials=LOOPBACK")
    assert "hush" not in str(refusal.value)


@slow
async def test_another_accounts_variables_neither_leak_nor_redirect(s3, monkeypatch):
    async def overhear(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    heard = []
    async with await asyncio.start_server(overhear, LOOPBACK) as other:
        endpoint = f"http://{LOOPBACK}:{other.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-account")
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, endpoint)
        await open_place(s3.url()).put("file", b"data")
        assert not heard
        with pytest.raises(rillfold.Unavailable):
            await open_place(s3.url().replace(s3.endpoint, endpoint)).read("file")
    assert heard and b"of-another-account" not in b"".join(heard)


@slow
async def test_a_bucket_that_does_not_exist_is_down(s3, disks):
    sites = [s3.url().replace(f"//{BUCKET}/", "//misspelt/"), *disks.sites[:2]]
    async with rillfold.open_async(":memory:", sites=sites, background=False) as db:
        assert "NoSuchBucket" in (await db.cold.status()).places[0].problem
