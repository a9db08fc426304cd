"""What the farm assumes about Redis itself: its refusals, its scans and its numbers."""

import random
import struct

import pytest

from rillfold.engines.contract import Slice, Window
from rillfold.engines.farm import open_farm
from rillfold.engines.farm.instance import check_server
from rillfold.errors import Invalid, Unavailable, Unsupported
from tests.support.farm import client, eventually, healthy, identical

ENTRY = (b"k", b"m", 1.0, False)
PAGE = [(1.0, b"m", b"k")]


async def page(engine):
    return (await engine.sets.merge("s", [b"k"], Window(5))).found


async def fail_to_save(server):
    server.snapshot.mkdir()
    server.ask("CONFIG", "SET", "save", "3600 1")
    server.ask("BGSAVE")
    await eventually(lambda: "rdb_last_bgsave_status:err" in server.ask("INFO", "persistence"))


async def want_replicas(server):
    server.ask("CONFIG", "SET", "min-replicas-to-write", "1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "code"), [(fail_to_save, "MISCONF"), (want_replicas, "NOREPLICAS")]
)
async def test_a_server_that_takes_no_writes_is_still_read(
    start_farm, connect, caplog, fault, code
):
    farm = start_farm([1])
    [server] = farm
    await (await connect(farm.url())).sets.write("s", [ENTRY])
    await fault(server)
    engine = await connect(farm.url())
    assert await page(engine) == PAGE
    with pytest.raises(Unavailable, match=code):
        await engine.sets.write("s", [ENTRY])
    assert f"{server.address} takes no writes: {code}" in caplog.text

    server.ask("CONFIG", "SET", "save", "", "min-replicas-to-write", "0")
    await engine.sets.write("s", [ENTRY])
    await eventually(lambda: healthy(engine))


@pytest.mark.slow
async def test_a_server_that_becomes_a_replica_is_named_and_later_refilled(start_farm, connect):
    farm, [other] = start_farm(), start_farm([1])
    engine = await connect(farm.url())
    other.freeze()
    farm.replicas[0][0].ask("REPLICAOF", "127.0.0.1", str(other.port))
    await eventually(lambda: "independent servers" in (engine.status()[0].problem or ""))
    await engine.sets.write("s", [ENTRY])
    farm.replicas[0][0].ask("REPLICAOF", "NO", "ONE")
    await eventually(lambda: healthy(engine) and identical(farm))


@pytest.mark.parametrize("denied", ["script", "evalsha"])
async def test_a_user_who_may_not_run_scripts_is_told_so(start_farm, denied):
    farm = start_farm([1], "--user", "ann", "on", ">pw", "~*", "+@all", f"-{denied}")
    with pytest.raises(Invalid, match=f"NOPERM.*{denied}"):
        await open_farm(f"redis://ann:pw@{farm.instances()}")


def test_a_32_bit_server_is_refused():
    info = {"redis_version": "8.0.0", "run_id": "1", "arch_bits": "64"}
    check_server(info)
    with pytest.raises(Unsupported, match="32-bit"):
        check_server(info | {"arch_bits": "32"})


async def test_a_server_that_may_evict_is_warned_of(start_farm, connect, caplog):
    await connect(start_farm([1], "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru").url())
    assert "may evict data" in caplog.text


@pytest.mark.slow
async def test_a_scan_meets_the_cells_that_are_rewritten_under_it(start_farm, connect):
    engine = await connect(start_farm([1]).url())
    columns = {b"%d\x00" % n for n in range(3000)}
    found, cursor = set(), None
    for stamp in range(1, 100):
        await engine.rows.write("s", [(b"wide", column, stamp, b"", 0) for column in columns])
        cells, cursor = await engine.rows.scan("s", cursor)
        found.update(cell[1] for cell in cells)
        if cursor is None:
            break
    assert stamp > 1 and found == columns


async def test_a_round_expiry_reaches_redis_as_an_integer(start_farm, connect):
    """Redis 7.2.0 to 7.2.4 would pass a Lua number on as 4e+9."""
    farm = start_farm([1])
    engine = await connect(farm.url())
    cells = [(b"one", b"a"), (b"two", b"a"), (b"two", b"b")]
    await engine.rows.write("s", [(*cell, 1, b"", 4 * 10**9) for cell in cells])
    assert list(map(len, await engine.rows.read("s", [Slice(b"one"), Slice(b"two")]))) == [1, 2]
    with client(farm.replicas[0][0]) as redis:
        assert {redis.expiretime(name) for name in redis.keys("*R")} == {4 * 10**9}


@pytest.mark.parametrize("listpack", ["128", "0"], ids=["listpack", "skiplist"])
async def test_every_double_comes_back_exact(start_farm, connect, listpack):
    engine = await connect(start_farm([1], "--zset-max-listpack-entries", listpack).url())
    rng = random.Random(0)
    scores = {5e-324, 2.2250738585072014e-308, 1.7976931348623157e308, 0.1, 1e9, 1e23, 2.0**63}
    scores |= {struct.unpack("d", rng.randbytes(7) + bytes([n]))[0] for n in range(0, 127, 3)}
    hits = sorted(
        (sign * score, b"%a" % (sign * score), b"k") for score in scores for sign in (1, -1)
    )
    await engine.sets.write("s", [(key, member, score, False) for score, member, key in hits])
    assert {entry[2] for entry in (await engine.sets.scan("s")).items} == {hit[0] for hit in hits}
    for at, hit in enumerate(hits):
        window = Window(2, above=hit, ascending=True)
        assert (await engine.sets.merge("s", [b"k", b""], window)).found == hits[at + 1 : at + 3]


async def test_a_float_of_numpy_can_bound_a_read(start_farm, connect):
    """hiredis sends a float's repr, which for this subclass is `np.float64(2.0)`."""
    from numpy import float64

    engine = await connect(start_farm([1]).url())
    await engine.sets.write("s", [ENTRY])
    window = Window(5, (float64(2), b""), (float64(0), b""))
    assert (await engine.sets.merge("s", [b"k"], window)).found == PAGE
    await engine.sets.trim("s", [b"k"], float64(2))
    assert await page(engine) == []
