"""A server's place in its cluster. Each worker is a member, since each has its own subscribers."""

import asyncio
import logging
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

from rillfold.api.settings import Settings
from rillfold.cluster import Cluster
from rillfold.cluster.transport import parse_address
from rillfold.errors import Invalid, Unavailable
from rillfold.operations.cluster import singletons
from rillfold.operations.identity import identify
from rillfold.operations.store import Store
from rillfold.server.listening import address_of
from rillfold.server.workers import check_count

logger = logging.getLogger("rillfold.cluster")


class Seat(NamedTuple):
    """How one worker takes part. The default is a cluster of one."""

    listen: str | None = None
    advertise: str | None = None
    seeds: tuple[str, ...] = ()
    secret: str | None = None


@contextmanager
def seats(settings: Settings) -> Iterator[list[Seat]]:
    """A seat for each worker, settled before they fork."""
    check_count(settings.workers)
    if settings.gossip:
        logger.setLevel(logging.INFO)
        yield _public_seats(settings, settings.gossip)
    elif settings.join or settings.advertise:
        raise Invalid(
            "To join a cluster, a server needs an address of its own: --gossip HOST:PORT."
        )
    elif settings.workers > 1:
        with ExitStack() as reservations:
            addresses = tuple(_reserve_port(reservations) for _ in range(settings.workers))
            secret = secrets.token_hex()
            yield [Seat(address, None, addresses, secret) for address in addresses]
    else:
        yield [Seat()]


@asynccontextmanager
async def membership(
    store: Store, settings: Settings, seat: Seat, listener: socket.socket, stop: Callable[[], None]
) -> AsyncIterator[None]:
    """Runs the store's jobs as singletons, and calls `stop` if this member is told to leave."""
    http = address_of(listener)
    host, port = parse_address(http)
    if host in ("0.0.0.0", "::") and settings.gossip:
        http = f"{(settings.advertise or settings.gossip).rpartition(':')[0]}:{port}"
    info = {"url": f"http://{http}"}
    if settings.gossip:
        with suppress(Unavailable):  # It only serves a warning, which must not stop a restart.
            info["store"] = await identify(store.engine)
    store.cluster = cluster = Cluster(
        seat.listen,
        join=seat.seeds,
        secret=seat.secret,
        advertise=seat.advertise,
        singletons=singletons(store),
        zone=settings.zone,
        info=info,
        downing=settings.downing,
        # Until the last request has its answer, its writes must reach other servers' subscribers.
        stay_until_closed=True,
    )

    async def obey() -> None:
        await cluster.leaving()
        stop()

    async with cluster:
        tasks = [asyncio.create_task(obey())]
        if "store" in info:
            tasks.append(asyncio.create_task(_warn_of_other_stores(cluster, info["store"])))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()


async def _warn_of_other_stores(cluster: Cluster, ours: str) -> None:
    warned: set[str] = set()
    async for view in cluster.changes():
        strangers = {each.address for each in view.members if each.info.get("store", ours) != ours}
        for address in strangers - warned:
            logger.warning(
                "%s uses another store than this server. Members must share one:"
                " background jobs run for only one of the two.",
                address,
            )
        warned = strangers


def _public_seats(settings: Settings, gossip: str) -> list[Seat]:
    """Workers take consecutive ports."""
    listed = settings.join.split(",") if isinstance(settings.join, str) else settings.join or ()
    seeds = tuple(seed.strip() for seed in listed)
    if settings.workers == 1:
        return [Seat(gossip, settings.advertise, seeds, settings.cluster_secret)]
    if parse_address(gossip)[1] == 0:
        raise Invalid(
            "With several workers, --gossip needs a port: they take it and the next ones."
        )
    first = settings.advertise or gossip
    return [
        Seat(
            _shifted(gossip, index),
            settings.advertise and _shifted(settings.advertise, index),
            seeds or (first,),
            settings.cluster_secret,
        )
        for index in range(settings.workers)
    ]


def _shifted(address: str, ports: int) -> str:
    return f"{address.rpartition(':')[0]}:{parse_address(address)[1] + ports}"


def _reserve_port(reservations: ExitStack) -> str:
    holder = reservations.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    address = address_of(holder)
    if sys.platform != "linux":
        holder.close()  # Only Linux lets a worker bind a port that is held without listening.
    return address
