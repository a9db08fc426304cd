"""Each fault that was reproduced in Roshi, and the right behaviour. docs/roshi.md lists them."""

import asyncio
import time

import pytest

from rillfold.engines.farm.settings import HASHES
from tests.support.farm import client, contents, eventually, identical, write_to
from tests.support.roshi import b64, cursor, entries

A, B, C = range(3)
EVERYWHERE = [A, B, C]


@pytest.fixture
def farm(start_farm):
    return start_farm()


@pytest.fixture(params=["Quorum", "SendAllReadAll"])
async def roshi(request, serve, farm):
    return await serve(farm, read_strategy=request.param)


async def until_level(roshi, farm, expected):
    async def level():
        assert await roshi.select() == expected
        return identical(farm)

    await eventually(level)


async def test_w1_repair_keeps_a_delete(roshi, farm):
    await write_to(farm, EVERYWHERE, sets=entries("a@1"))
    await write_to(farm, [B, C], sets=entries("a@2", deleted=True))
    await until_level(roshi, farm, "")
    assert contents(farm.replicas[A]) == {b"k-": [(b"a", 2)]}


async def test_w2_ties_come_by_member_descending(roshi):
    await roshi.insert("c@5 a@5 e@5 b@5 d@5")
    assert {await roshi.select() for _ in range(20)} == {"e@5 d@5 c@5 b@5 a@5"}
    assert await roshi.select(f"limit=2&start={cursor(5, 'd')}") == "c@5 b@5"


@pytest.mark.parametrize("strategy", ["Quorum", "SendAllReadAll"])
async def test_w3_a_deleted_member_is_never_returned(serve, farm, strategy):
    roshi = await serve(farm, read_strategy=strategy, repair_strategy="NoRepairs")
    await write_to(farm, EVERYWHERE, sets=entries("a@1 older@0"))
    await write_to(farm, [A, B], sets=entries("a@2", deleted=True))
    for query in ["limit=1", "limit=1&coalesce=true"] * 3:
        assert await roshi.select(query) == "older@0"


async def test_w4_a_delete_wins_a_tie_in_repair(roshi, farm):
    await write_to(farm, [A], sets=entries("a@1"))
    await write_to(farm, [B, C], sets=entries("a@1", deleted=True))
    await until_level(roshi, farm, "")


async def test_w6_the_cap_does_not_resurrect(serve, farm):
    roshi = await serve(farm, max_size=2)
    await roshi.delete("a@2 b@3 c@4")
    await roshi.insert("a@1 d@3.5")
    assert await roshi.select() == "d@3.5"


async def test_w7_the_cap_does_not_swallow_a_delete(serve, farm):
    roshi = await serve(farm, max_size=2)
    await roshi.insert("a@1")
    await roshi.delete("x@10 y@11")
    await roshi.delete("a@5")
    assert await roshi.select() == ""


async def test_w8_an_outage_is_not_an_empty_feed(serve, start_farm):
    farm = start_farm([2])
    roshi = await serve(farm)
    kept, lost = sorted(["a", "b"], key=lambda key: HASHES["murmur3"](key.encode()) % 2)
    await roshi.insert("m@1", kept)
    farm.replicas[0][1].kill()
    for target in ("/", "/?coalesce=true"):
        # Sent together, so that they share an engine call.
        both, only_lost = await asyncio.gather(
            roshi.send("GET", target, [b64(kept), b64(lost)]),
            roshi.send("GET", target, [b64(lost)]),
        )
        assert (both[0], both[1]["missing"], len(both[1]["records"])) == (200, [b64(lost)], 1)
        assert only_lost[0] == 500
    farm.replicas[0][0].kill()
    for target in ("/", "/?coalesce=true"):
        status, reply = await roshi.send("GET", target, [b64(kept), b64(lost)])
        assert status == reply["code"] == 500 and reply["error"].startswith("no quorum")


@pytest.mark.parametrize("strategy", ["Quorum", "SendAllReadAll"])
async def test_w9_a_hung_redis_does_not_stall_reads(serve, farm, strategy):
    roshi = await serve(farm, read_strategy=strategy, read_timeout_s=600)
    await roshi.insert("a@1")
    farm.replicas[C][0].freeze()
    async with asyncio.timeout(60):
        assert {await roshi.select() for _ in range(6)} == {"a@1"}


async def test_w10_a_cursor_seeks_at_any_depth_of_a_tie(roshi):
    await roshi.insert(" ".join(f"m{n:03}@7" for n in range(300)))
    for n in (299, 229, 150, 2):
        expected = f"m{n - 1:03}@7 m{n - 2:03}@7"
        for shape in ("", "&coalesce=true"):
            assert await roshi.select(f"limit=2&start={cursor(7, f'm{n:03}')}{shape}") == expected


async def test_w11_the_offset_applies_after_the_merge(serve, farm):
    roshi = await serve(
        farm, read_strategy="SendAllReadAll", repair_strategy="NoRepairs", hedge_s=60
    )
    await write_to(farm, EVERYWHERE, sets=entries("a@1 b@2"))
    await write_to(farm, [A], sets=entries("c@3"))
    await write_to(farm, [B], sets=entries("d@4"))
    pages = [await roshi.select(f"limit=1&offset={n}") for n in range(5)]
    assert pages == ["d@4", "c@3", "b@2", "a@1", ""]


async def test_w12_a_coalesced_cursor_can_carry_its_key(roshi):
    await roshi.insert("a@5", "x")
    await roshi.insert("a@5", "y")
    starts = ["", cursor(5, "a", "y"), cursor(5, "a", "x")]
    pages = [await roshi.records(f"coalesce=true&limit=1&start={s}", "xy") for s in starts]
    assert [[record["key"] for record in page] for page in pages] == [[b64("y")], [b64("x")], []]


async def test_w13_an_absent_bound_is_unbounded_and_any_score_is_repaired(roshi, farm):
    await roshi.insert("n@-1 top@1.7976931348623157e308")
    assert await roshi.select(f"start={cursor(5, '')}") == "n@-1"
    assert await roshi.select(f"stop={cursor(5, '')}") == "top@1.79769e+308"
    await write_to(farm, [A], sets=entries("a@-1", key="other"))
    await roshi.engine.walk()
    assert identical(farm)


async def test_w14_the_walker_carries_tombstones(roshi, farm):
    await write_to(farm, EVERYWHERE, sets=entries("live@1"))
    await write_to(farm, [A], sets=entries("a@5", True) + entries("a@5", True, "only deletes"))
    await roshi.engine.walk()
    assert identical(farm)
    assert set(contents(farm.replicas[C])) == {b"k+", b"k-", b"only deletes-"}


async def test_w15_the_walker_skips_a_dead_instance_and_foreign_keys(roshi, farm):
    await write_to(farm, [A], sets=entries("a@1"))
    with client(farm.replicas[A][0]) as redis:
        redis.mset({"": "nameless", "c++": "a string", "session": "x"})
    farm.replicas[C][0].kill()
    walk = await roshi.engine.walk()
    assert list(walk.skipped) == [farm.replicas[C][0].address]
    assert contents(farm.replicas[B]) == {b"k+": [(b"a", 1)]}


@pytest.mark.slow
async def test_w16_repairs_share_one_budget_and_are_counted(serve, farm):
    roshi = await serve(farm, read_strategy="SendAllReadAll", hedge_s=60)
    keys = {"big": 1001, "x": 500, "y": 500, "z": 500}
    for key, size in keys.items():
        await write_to(farm, [A], sets=entries(" ".join(f"m{n}@1" for n in range(size)), key=key))
    began = time.monotonic()
    for key, size in keys.items():
        assert len((await roshi.records("limit=5000", [key]))[key]) == size

    async def counted():
        return (await roshi.metrics())["roshiserver_repair_write_success_count"] == 2 * 2501

    await eventually(counted)
    assert identical(farm)
    assert time.monotonic() - began >= 1.5  # At 1,000 a second, with the first second in hand.


@pytest.mark.slow
async def test_w17_the_broadcast_budget_refills(serve, farm):
    roshi = await serve(farm, read_strategy="SendVarReadFirstLinger", threshold_keys_per_s=5)
    counts = roshi.engine.meter.counts

    async def select_until(name, count):
        await roshi.select()
        return counts[f"select.send_all_permit_{name}"] >= count

    await eventually(lambda: select_until("rejected", 3))
    granted = counts["select.send_all_permit_granted"]
    await eventually(lambda: select_until("granted", granted + 3))


async def test_w18_odd_limits_and_offsets(serve, farm):
    roshi = await serve(farm, read_strategy="SendOneReadOne")
    await write_to(farm, EVERYWHERE, sets=entries("a@1 b@2 c@3"))
    for shape in ("", "&coalesce=true"):
        for query in ("limit=-1", "offset=-1", f"limit={2**63}"):
            assert (await roshi.send("GET", f"/?{query}{shape}", [b64("k")]))[0] == 400
        assert await roshi.select(f"offset=2&limit={2**63 - 1}{shape}") == "a@1"
        assert await roshi.select(f"offset={2**63 - 1}&limit={2**63 - 1}{shape}") == ""
        assert await roshi.select(f"limit=0{shape}") == ""


async def test_w19_bad_input_is_refused(serve, farm):
    roshi = await serve(farm)
    for query in ("limit=abc", "coalesce=yes", "limit=%zz"):
        assert (await roshi.send("GET", f"/?{query}", "[]"))[0] == 400
    for body in ("[{}]", "[] junk", "[null]", '[{"key": "", "member": ""}]'):
        assert (await roshi.send("POST", "/", body))[0] == 400
    assert contents(farm.replicas[A]) == {}


async def test_w20_keys_that_are_not_utf8_lose_nothing(roshi):
    await roshi.insert("a@1", b"\xff")
    await roshi.insert("b@2", b"\xfe")
    records = await roshi.records("", [b"\xff", b"\xfe"])
    assert [record["key"] for record in records["\ufffd"]] == [b64(b"\xff"), b64(b"\xfe")]


async def test_w21_a_write_succeeds_right_after_every_redis_restarted(roshi, farm):
    await roshi.insert("a@1")
    for server in farm:
        server.kill()
        server.start()
    await roshi.insert("b@2")
    assert await roshi.select() == "b@2"
