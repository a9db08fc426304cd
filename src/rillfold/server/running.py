"""Running a server until it is told to stop."""

import asyncio
import resource
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from typing import Any

import uvicorn
import uvloop

from rillfold.api.settings import Settings
from rillfold.errors import Invalid
from rillfold.operations.store import MEMORY, Job, Store
from rillfold.server.access import Access, is_loopback
from rillfold.server.clustering import Seat, membership, seats
from rillfold.server.listening import address_of, listen, parse_address
from rillfold.server.roshi import serving_roshi
from rillfold.server.workers import Worker, run_workers
lazy from rillfold.server import cold
lazy from rillfold.server.app import Application

type Ready = Callable[[Store, str], Awaitable[object]]
"""Called in the first worker, with the server's URL, once it answers. It may run for ever."""

SHUTDOWN_S = 20
"""How long requests in progress get to finish."""
KEEP_ALIVE_S = 75


def serve(settings: Settings, ready: Ready) -> None:
    """Returns after SIGINT or SIGTERM, once the requests in progress have their answers."""
    access = Access(settings.api_key, settings.read_key)
    for address in filter(None, (settings.listen, settings.roshi_listen)):
        if not settings.api_key and not is_loopback(parse_address(address)[0]):
            raise Invalid(
                f"Listening on {address} would open the data to other machines, so it needs a key:"
                " set RILLFOLD_API_KEY or pass --api-key. `openssl rand -hex 24` makes a good one."
            )
    if settings.workers > 1 and settings.store == MEMORY:
        raise Invalid(f"Workers cannot share a {MEMORY} store. Give them a folder.")
    _allow_many_connections()
    with (
        listen(settings.listen) as listener,
        listen(settings.roshi_listen) if settings.roshi_listen else nullcontext() as roshi,
        seats(settings) as places,
    ):
        run_workers(
            settings.workers,
            lambda worker: uvloop.run(
                _serve(settings, access, listener, roshi, worker, places[worker.number], ready)
            ),
            [listener, roshi] if roshi else [listener],
        )


async def _serve(
    settings: Settings,
    access: Access,
    listener: socket.socket,
    roshi: socket.socket | None,
    worker: Worker,
    seat: Seat,
    ready: Ready,
) -> None:
    # Prometheus's client looks for its shared folder when it is first imported.
    stopped = stop_signal(worker.parent)
    async with AsyncExitStack() as running:
        store = await Store.open(settings.store, settings.log, settings.node_id, settings.search)
        running.push_async_callback(store.close)
        places = settings.archive
        store.archive_places = [places] if isinstance(places, str) else places
        store.use_sites(settings.sites, settings.scrub_mb_per_s)
        if settings.sites:
            store.start(cold.measuring(store))
        store.start_folding()
        store.start_indexing()
        await running.enter_async_context(
            membership(store, settings, seat, listener, worker.stop_server)
        )
        if seat.listen:
            store.start(Job("Coordinating", lambda: store.records.coordinate(store.cluster), 1))
        await running.enter_async_context(_http(Application(store, access), listener))
        running.callback(store.feeds.hub.end)  # First, or open streams would hold up the rest.
        if roshi:
            await running.enter_async_context(
                serving_roshi(store.engine, roshi, access, features=store.features)
            )
        stopping = asyncio.ensure_future(stopped.wait())
        if worker.first:
            task = asyncio.ensure_future(ready(store, f"http://{address_of(listener)}"))
            running.callback(task.cancel)
            await next(asyncio.as_completed([task, stopping]))
        await stopping


def _allow_many_connections() -> None:
    """Every live feed holds a socket, and a process often starts with room for only 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it will not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def stop_signal(parent: int | None = None) -> asyncio.Event:
    """Is set by SIGINT or SIGTERM, or when the file descriptor `parent` is closed."""
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopped.set)
    if parent is not None:

        def orphaned() -> None:
            loop.remove_reader(parent)
            stopped.set()

        loop.add_reader(parent, orphaned)
    return stopped


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Its own handler raises the signal again, before the store could be closed.


@asynccontextmanager
async def _http(application: Any, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        application,
        http="httptools",
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    server = _Uvicorn(config)
    serving = asyncio.create_task(server.serve([listener.dup()]))
    try:
        yield
    finally:
        listener.close()
        server.should_exit = True
        await serving
