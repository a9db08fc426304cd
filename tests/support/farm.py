"""Redis farms for tests. Loaded as a pytest plugin."""

import asyncio
import inspect
import os
import time
from contextlib import AsyncExitStack, ExitStack

import pytest

from rillfold.drill.redis import RedisFarm, redis_program


def need_redis():
    if redis_program() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")


@pytest.fixture(scope="session")
def shared_farm(tmp_path_factory):
    """Replicas of one, two and three shards, for tests that keep to keys of their own."""
    need_redis()
    with RedisFarm(tmp_path_factory.mktemp("farm"), (1, 2, 3)) as farm:
        yield farm


@pytest.fixture
def start_farm(tmp_path):
    """Starts a `RedisFarm` that the test may break."""
    need_redis()
    folders = (tmp_path / f"farm{number}" for number in range(100))
    with ExitStack() as stack:
        yield lambda *args, **more: stack.enter_context(RedisFarm(next(folders), *args, **more))


@pytest.fixture
async def connect(start_farm):
    """Opens engines, and closes them before their servers end."""
    from rillfold.engines.farm import open_farm

    async with AsyncExitStack() as stack:

        async def connect(url, **options):
            engine = await open_farm(url, **options)
            stack.push_async_callback(engine.close)
            return engine

        yield connect


def client(server, **options):
    """A plain client of one server, for looking behind the engine's back."""
    import redis

    return redis.Redis("127.0.0.1", server.port, protocol=2, **options)


def contents(replica):
    """All the data of a replica's servers, without their notes about themselves."""
    found = {}
    for server in replica:
        with client(server) as redis:
            for name in redis.keys("*"):
                if name in (b"rillfold:instance", b"rillfold:healer"):
                    continue
                if redis.type(name) == b"zset":
                    found[name] = redis.zrange(name, 0, -1, withscores=True)
                else:
                    found[name] = redis.get(name)
    return found


def identical(farm):
    first, *others = map(contents, farm.replicas)
    return all(other == first for other in others)


def healthy(engine):
    return all(each.voting and not each.needs_walk for each in engine.status())


async def eventually(condition, timeout_s=60):
    """Waits until `condition`, which may be async, gives something true, and returns that."""
    deadline = time.monotonic() + timeout_s
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"still not so after {timeout_s} s"
        await asyncio.sleep(0.02)


async def write_to(farm, replicas, *, sets=(), rows=(), space="roshi", **options):
    """Writes to only some replicas, as if the others had missed it."""
    from rillfold.engines.farm import open_farm

    engine = await open_farm(farm.url(*replicas), heal=False, write_quorum="100%", **options)
    try:
        await engine.sets.write(space, sets)
        await engine.rows.write(space, rows)
    finally:
        await engine.close()
