"""A TCP proxy on loopback that can be told to behave like a bad network."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from rillfold.drill.processes import LOOPBACK, free_port

CHUNK_BYTES = 64 * 1024


def _nobody(port: int) -> bool:
    return False


class FaultProxy:
    """Forwards connections from `self.port` to a local port, until a fault is set.

    It runs on a thread of its own, so blocking and async callers can both use it, and a method
    has taken effect when it returns. Faults add up, and `heal` ends them all.
    """

    def __init__(
        self, target_port: int, *, target_host: str = LOOPBACK, port: int = 0, host: str = LOOPBACK
    ) -> None:
        self._target = target_host, target_port
        self._delay_s = 0.0
        self._refusing = False
        self._flowing = {"requests": asyncio.Event(), "replies": asyncio.Event()}
        self._spared: Callable[[int], bool] = _nobody
        self._links: dict[asyncio.Task[None], int] = {}
        """With the port that each was dialled from."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self.heal()
        listen = asyncio.start_server(self._accept, host, port or free_port(host))
        self._server = asyncio.run_coroutine_threadsafe(listen, self._loop).result()
        self.host = host
        self.port: int = self._server.sockets[0].getsockname()[1]

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    def cut(self, spared: Callable[[int], bool] = _nobody) -> None:
        """A partition: nothing passes and nothing is closed. As in TCP, it all arrives later.

        `spared` picks, by the port that they dial from, callers whom neither this nor `reset` hits.
        """
        self._spared = spared
        self._apply(*(flow.clear for flow in self._flowing.values()))

    def mute(self) -> None:
        """Lets requests through and holds replies, so that writes land unacknowledged."""
        self._apply(self._flowing["replies"].clear)

    def delay(self, seconds: float) -> None:
        """Holds each chunk of a reply for this long."""
        self._delay_s = seconds

    def reset(self) -> None:
        """Breaks the open connections, and loses whatever they were holding."""
        self._apply(self._break_links)

    def refuse(self) -> None:
        """Breaks the open connections, and each new one as it is made."""
        self._refusing, self._spared = True, _nobody
        self.reset()

    def heal(self) -> None:
        self._delay_s = 0.0
        self._refusing = False
        self._apply(*(flow.set for flow in self._flowing.values()))
        self._spared = _nobody

    def close(self) -> None:
        if not self._loop.is_closed():
            self.refuse()
            asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _apply(self, *changes: Callable[[], object]) -> None:
        async def apply() -> None:
            for change in changes:
                change()

        asyncio.run_coroutine_threadsafe(apply(), self._loop).result()

    def _break_links(self) -> None:
        for link, caller in self._links.items():
            if not self._spared(caller):
                link.cancel()

    async def _finish(self) -> None:
        for listener in self._server.sockets:
            self._loop.remove_reader(listener.fileno())
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.gather(*tasks, return_exceptions=True)
        # Only now, since asyncio trips over a connection that it was still setting up.
        self._server.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._refusing or not (peer := writer.get_extra_info("peername")):
            writer.transport.abort()
            return
        link = asyncio.create_task(self._link(reader, writer, peer[1]))
        self._links[link] = peer[1]
        link.add_done_callback(self._links.pop)
        link.add_done_callback(lambda _: writer.transport.abort())

    async def _passage(self, direction: str, caller: int) -> None:
        if not self._flowing[direction].is_set() and not self._spared(caller):
            await self._flowing[direction].wait()

    async def _link(
        self, from_client: asyncio.StreamReader, client: asyncio.StreamWriter, caller: int
    ) -> None:
        await self._passage("requests", caller)
        try:
            from_server, server = await asyncio.open_connection(*self._target)
        except OSError:
            return
        requests = asyncio.create_task(self._pump(from_client, server, "requests", caller))
        try:
            await self._pump(from_server, client, "replies", caller)
        finally:
            requests.cancel()
            server.transport.abort()

    async def _pump(
        self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, direction: str, caller: int
    ) -> None:
        with suppress(OSError):
            while chunk := await source.read(CHUNK_BYTES):
                if self._delay_s and direction == "replies":
                    await asyncio.sleep(self._delay_s)
                await self._passage(direction, caller)
                sink.write(chunk)
                await sink.drain()
        await self._passage(direction, caller)
        sink.close()
        with suppress(OSError):
            await sink.wait_closed()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
