"""Starting an engine, and timing cases on it in each way."""

import inspect
import os
import shlex
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import aiohttp

import rillfold
from benchmarks.interfaces import baselines
from benchmarks.interfaces.cases import UNTIMED
from rillfold.drill.cassandra import Cassandra
from rillfold.drill.kafka import Kafka
from rillfold.drill.processes import LOOPBACK, Process, free_port, listening
from rillfold.drill.redis import RedisFarm, RedisServer
from rillfold.operations import all_operations

ENGINES = ("sqlite", "farm", "cassandra")
RILLFOLD = [sys.executable, "-m", "rillfold"]
MOST_CALLS = 100


@contextmanager
def engine(name, folder):
    """Yields the store's settings, and the bare driver to open."""
    settings = {"search": str(folder / "index"), "sites": ",".join(str(folder / s) for s in "abc")}
    with ExitStack() as stack:
        if name == "sqlite":
            settings["store"], bare = str(folder / "store"), baselines.Sql.open(folder / "bare")
        elif name == "farm":
            settings["store"] = stack.enter_context(RedisFarm(folder / "farm")).url()
            stack.enter_context(patch.dict(os.environ, RILLFOLD_NODE_ID="1"))  # It leases none.
            bare = baselines.Redis.open(LOOPBACK, stack.enter_context(RedisServer(folder)).port)
        else:
            node = stack.enter_context(Cassandra(folder / "cassandra", tuned=True))
            settings["store"], bare = node.url(), baselines.Cql.open(node.hosts, node.port)
        if name != "sqlite":
            settings["log"] = stack.enter_context(Kafka(folder / "kafka", tuned=True)).url()
        yield settings, bare


async def median_ms(prepare, budget_s):
    """`prepare()` gives the work for one call. Calls go on until the budget is spent."""
    times, began = [], time.perf_counter()
    while not times or (time.perf_counter() - began < budget_s and len(times) < MOST_CALLS):
        work = await prepare()
        start = time.perf_counter()
        await _awaited(work())
        times.append(time.perf_counter() - start)
    return statistics.median_low(times) * 1000


async def time_case(case, db, world, budget_s, way):
    """`way(x)` gives the work for an input."""

    async def prepare():
        return way(await _awaited(case.given(db, world)))

    try:
        return await median_ms(prepare, budget_s)
    except Exception as error:
        error.add_note(f"In the case {case.name!r}.")
        raise


def through_api(case, db):
    return lambda x: partial(case.call, db, x)


def through_driver(case, bare, world):
    return partial(case.bare, bare, world)


def through_command(case, settings, folder):
    def run(words):
        done = subprocess.run(words, env=_environment(settings), cwd=folder, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())

    return lambda x: partial(run, [*RILLFOLD, *shlex.split(case.command.format(x=x))])


@asynccontextmanager
async def served(settings, folder):
    port = free_port()
    command = [*RILLFOLD, "serve", "--listen", f"{LOOPBACK}:{port}"]
    with Process(command, folder / "server.log", env=_environment(settings)) as server:
        server.wait_until(lambda: listening(port))
        async with rillfold.open_async(f"http://{LOOPBACK}:{port}", timeout_s=300) as db:
            await db.feeds.read("nobody")  # The first call also imports and connects.
            yield db
        server.stop()


async def floors_ms(folder):
    """What a bare ASGI echo and an empty Python process take."""
    port, root = free_port(), Path(__file__).parents[2]
    uvicorn = f"-m uvicorn {baselines.__name__}:echo --lifespan off --no-access-log --port {port}"
    with Process([sys.executable, *uvicorn.split()], folder / "echo.log", cwd=root) as server:
        server.wait_until(lambda: listening(port))
        async with aiohttp.ClientSession() as session:

            async def request():
                async with session.post(f"http://{LOOPBACK}:{port}", data=b"{}") as response:
                    assert await response.read() == b"{}"

            echo_ms = await median_ms(partial(_awaited, request), 1)
    empty = partial(subprocess.run, [sys.executable, "-c", ""], check=True)
    return echo_ms, await median_ms(partial(_awaited, empty), 0.5)


def note_operations(db):
    """Returns a set that gains the name of each operation that an embedded `db` runs from now."""
    features = db.backend.store.features
    called, admit = set(), features.admit

    def noting(feature, name, *, writes):
        called.add(name)
        return admit(feature, name, writes=writes)

    features.admit = noting
    return called


def uncovered(called):
    return {operation.name for operation in all_operations()} - called - UNTIMED.keys()


def _environment(settings):
    return os.environ | {f"RILLFOLD_{key.upper()}": value for key, value in settings.items()}


async def _awaited(result):
    return await result if inspect.isawaitable(result) else result
