"""Roshi's own programs and ours, on one farm."""

import random
import re
import subprocess

import pytest

from rillfold.cli.roshi import SERVER_FLAGS, WALKER_FLAGS
from tests.support.farm import contents, identical, write_to
from tests.support.roshi import Client, cursor, real_roshi, start_server

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("hash_name", ["murmur3", "fnv", "fnva"])
async def test_each_reads_what_the_other_wrote(start_farm, serve, session, tmp_path, hash_name):
    command, farm = real_roshi("roshi-server"), start_farm((3, 4, 2))
    flags = [f"-redis.instances={farm.instances()}", f"-redis.hash={hash_name}"]
    # Every write reaches every replica before its reply, or Roshi could read its way into a fault.
    server, url = start_server(command, tmp_path, *flags, "-farm.write.quorum=100%")
    with server:
        theirs, ours = Client(session, url), await serve(farm, hash=hash_name, write_quorum="100%")
        rng = random.Random(hash_name)
        keys = ["", "naïve", "a+", *(f"user:{n}" for n in range(30))]
        scores, live = iter(rng.sample(range(1, 10**6), 600)), {}
        for _ in range(600):
            key, member, score = rng.choice(keys), f"m{rng.randrange(6)}", next(scores) / 10
            writer, deleting = rng.choice([theirs, ours]), rng.random() < 0.3
            await (writer.delete if deleting else writer.insert)(f"{member}@{score}", key)
            live[key, member] = max((score, deleting), live.get((key, member), (0, False)))

        expected = sorted((score for score, deleted in live.values() if not deleted), reverse=True)
        assert [t["score"] for t in await theirs.records("coalesce=1&limit=999", keys)] == expected
        for query in ("", "offset=1&limit=2", f"start={cursor(9e4, '')}&stop={cursor(1e4, '')}"):
            for shape in (query, f"{query}&coalesce=true"):
                assert await ours.records(shape, keys) == await theirs.records(shape, keys)
        assert identical(farm) and all(contents([server]) for server in farm)

        def names(metrics):
            return {name for name in metrics if name.startswith("roshiserver_")}

        assert names(await ours.metrics()) == names(await theirs.metrics())


async def test_roshis_walker_leaves_our_other_keys_alone(start_farm):
    command, farm = real_roshi("roshi-walker"), start_farm()
    data = {"sets": [(b"k+", b"m", 1.0, False)], "rows": [(b"k+", b"c", 1, b"v", 0)]}
    await write_to(farm, [0], space="feed", **data)
    flags = ["-once", "-http.address=127.0.0.1:0", f"-redis.instances={farm.instances()}"]
    subprocess.run([*command, *flags], check=True, capture_output=True, timeout=60)
    assert [len(contents(replica)) for replica in farm.replicas] == [2, 0, 0]


@pytest.mark.parametrize(
    ("program", "flags"), [("roshi-server", SERVER_FLAGS), ("roshi-walker", WALKER_FLAGS)]
)
def test_the_flags_and_all_defaults_but_two_are_roshis(program, flags):
    usage = subprocess.run([*real_roshi(program), "-h"], capture_output=True, text=True).stderr
    theirs = dict(re.findall(r'  -(\S+).*\n.*?(?:\(default "?([^ "]*)"?\))?$', usage, re.MULTILINE))
    ours = {f.name: "" if f.default in ("0s", "false") else f.default for f in flags}
    assert ours.keys() == theirs.keys()
    differing = {name for name in ours if ours[name] != theirs[name]}
    assert differing == {"http.address", "farm.read.strategy"} & ours.keys()
