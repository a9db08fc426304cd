"""`roshi-server` and `roshi-walker`: Roshi's two programs, with Roshi's flags."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from time import monotonic
from typing import Any

import click
lazy import uvloop

from rillfold.cli.go_flags import Flag, GoCommand, boolean, duration, integer
from rillfold.errors import Invalid, Unavailable
from rillfold.server.listening import address_of, listen, parse_address
lazy from rillfold.engines.farm import open_farm
lazy from rillfold.engines.farm.engine import Farm
lazy from rillfold.engines.farm.healer import log_progress
lazy from rillfold.server.roshi import serving_roshi

log = logging.getLogger("rillfold.roshi")

ENDLESS_TIMEOUT_S = 60
"""Stands in for a timeout of 0, which to Roshi means none."""
GC_ALLOCATIONS = 50_000
WALK_GAP_S = 1
"""The least time from the start of one walk to the next, which matters on a tiny farm."""

SHARED_FLAGS = (
    Flag("redis.instances", str, "", "Replicas parted by ; and their shards by , or a farm's URL."),
    Flag("redis.connect.timeout", duration, "3s", "The longest wait for a connection."),
    Flag("redis.read.timeout", duration, "3s", "The silence after which an instance is skipped."),
    Flag("redis.write.timeout", duration, "3s", "How long a write may take to reach its quorum."),
    Flag("redis.hash", str, "murmur3", "Places keys on shards: murmur3, fnv or fnva."),
    Flag("max.size", integer, "10000", "The most live members of a key, and the most deleted."),
    Flag("select.gap", duration, "0s", "A pause between the shards of one select."),
    Flag("statsd.address", str, "", "HOST:PORT of a statsd to send metrics to."),
    Flag("statsd.sample.rate", float, "0.1", "The share of timings to send. Counts are exact."),
    Flag("statsd.bucket.prefix", str, "myservice.", "Starts each statsd name."),
    Flag("prometheus.max.summary.age", duration, "10s", "The time that quantiles cover."),
)
SERVER_FLAGS = (
    *SHARED_FLAGS,
    Flag("http.address", str, "127.0.0.1:6302", "Where to listen. :6302 is every interface."),
    Flag("redis.mcpi", integer, "10", "The most connections to an instance. One is enough."),
    Flag("prometheus.namespace", str, "roshiserver", "Starts each Prometheus name."),
    Flag("farm.write.quorum", str, "51%", "Replicas that must take a write: a count or a share."),
    Flag(
        "farm.read.strategy",
        str,
        "Quorum",
        "Quorum, SendAllReadAll, SendOneReadOne, SendAllReadFirstLinger or SendVarReadFirstLinger.",
    ),
    Flag("farm.read.threshold.rate", integer, "2000", "SendVar: keys a second to ask of all."),
    Flag("farm.read.threshold.latency", duration, "50ms", "SendVar: when to ask the rest."),
    Flag(
        "farm.repair.strategy",
        str,
        "RateLimitedRepairs",
        "RateLimitedRepairs, AllRepairs or NoRepairs.",
    ),
    Flag("farm.repair.max.keys.per.second", integer, "1000", "Members repaired in a second."),
)
WALKER_FLAGS = (
    *SHARED_FLAGS,
    Flag("http.address", str, "127.0.0.1:6060", "Where to serve metrics."),
    Flag("redis.mcpi", integer, "2", "The most connections to an instance. One is enough."),
    Flag("prometheus.namespace", str, "roshiwalker", "Starts each Prometheus name."),
    Flag("batch.size", integer, "100", "Keys to compare at a time."),
    Flag("max.keys.per.second", integer, "1000", "Keys to compare in a second."),
    Flag("scan.log.interval", duration, "5s", "How often to log progress."),
    Flag("once", boolean, "false", "Walk once and exit, with 1 if an instance was skipped."),
)


def _serve(flags: dict[str, Any]) -> None:
    """Serve Roshi's protocol on a Redis farm, with Roshi's flags."""

    async def serve() -> None:
        async with AsyncExitStack() as stack:
            farm = await stack.enter_async_context(
                _farm(
                    flags,
                    write_quorum=flags["farm.write.quorum"],
                    read_strategy=flags["farm.read.strategy"],
                    threshold_keys_per_s=flags["farm.read.threshold.rate"],
                    threshold_s=flags["farm.read.threshold.latency"],
                    repair_strategy=flags["farm.repair.strategy"],
                    repairs_per_s=flags["farm.repair.max.keys.per.second"],
                )
            )
            await _listen(stack, farm, listen(flags["http.address"]), flags, metrics_only=False)
            # Requests make no cycles, so the collector need not keep looking for them.
            gc.freeze()
            gc.set_threshold(GC_ALLOCATIONS)
            await asyncio.Future()

    _run(serve)


def _walk(flags: dict[str, Any]) -> None:
    """Walk a Redis farm and make its replicas equal, with Roshi's flags."""

    async def walk() -> None:
        per_s, batch = flags["max.keys.per.second"], flags["batch.size"]
        if per_s < batch:
            raise Invalid("-max.keys.per.second must be at least -batch.size.")
        async with AsyncExitStack() as stack:
            opening = _farm(flags, heal=False, walk_keys_per_s=per_s, walk_batch=batch)
            farm = await stack.enter_async_context(opening)
            try:
                listening = listen(flags["http.address"])
            except Unavailable as error:  # As in Roshi, a second walker on a host still walks.
                log.warning("%s Walking without metrics.", error)
            else:
                await _listen(stack, farm, listening, flags, metrics_only=True)
            while True:
                began = monotonic()
                done = await farm.walk(log_progress(flags["scan.log.interval"]))
                log.info("Walked %s, in %.3f s.", done, monotonic() - began)
                if flags["once"] and done.skipped:
                    raise Unavailable(f"The walk had to skip {', '.join(done.skipped)}.")
                if flags["once"]:
                    return
                await asyncio.sleep(began + WALK_GAP_S - monotonic())

    if not _run(walk) and flags["once"]:
        raise click.ClickException("The walk was stopped before its end.")


def _run(program: Callable[[], Awaitable[None]]) -> bool:
    """Runs until the program ends, and then returns True, or until a signal asks it to."""

    async def until_signalled() -> bool:
        task = asyncio.ensure_future(program())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        return not task.cancelled() and task.result() is None

    logging.basicConfig(
        stream=sys.stdout, level=logging.INFO, format="%(asctime)s %(message)s", force=True
    )
    return uvloop.run(until_signalled())


@asynccontextmanager
async def _farm(flags: dict[str, Any], **options: Any) -> AsyncIterator[Farm]:
    instances, store = flags["redis.instances"].strip(), os.environ.get("RILLFOLD_STORE", "")
    if not instances and not store.startswith(("redis://", "rediss://")):
        raise Invalid("Name the farm in -redis.instances, or give its URL in RILLFOLD_STORE.")
    if flags["redis.mcpi"] < 1:
        raise Invalid("-redis.mcpi must be at least 1.")
    for step in ("connect", "read", "write"):
        options[f"{step}_timeout_s"] = flags[f"redis.{step}.timeout"] or ENDLESS_TIMEOUT_S
    farm = await open_farm(
        f"redis://{instances}" if instances and "://" not in instances else instances or store,
        must_answer=False,
        hash=flags["redis.hash"],
        max_size=flags["max.size"],
        select_gap_s=flags["select.gap"],
        **options,
    )
    try:
        yield farm
    finally:
        await farm.close()


async def _listen(
    stack: AsyncExitStack,
    farm: Farm,
    listening: socket.socket,
    flags: dict[str, Any],
    metrics_only: bool,
) -> None:
    stack.enter_context(listening)
    serving = serving_roshi(
        farm,
        listening,
        metrics_only=metrics_only,
        namespace=flags["prometheus.namespace"],
        max_age_s=flags["prometheus.max.summary.age"],
        statsd=parse_address(flags["statsd.address"]) if flags["statsd.address"] else None,
        statsd_prefix=flags["statsd.bucket.prefix"],
        statsd_rate=flags["statsd.sample.rate"],
    )
    await stack.enter_async_context(serving)
    log.info("listening on %s", address_of(listening))


roshi_server = GoCommand("roshi-server", SERVER_FLAGS, _serve)
roshi_walker = GoCommand("roshi-walker", WALKER_FLAGS, _walk)
