"""The blocking twin of `db.cold`."""

import asyncio
from collections.abc import AsyncGenerator, Buffer, Generator, Iterable
from contextlib import suppress
from functools import wraps

from rillfold.api.bridge import Blocking, blocking
from rillfold.api.cold import AsyncCold, Content, Reader
from rillfold.cold.types import Stored
from rillfold.errors import Invalid


class Cold(Blocking[AsyncCold]):
    """Blobs of any size, coded across three sites."""

    part = "cold"
    get = blocking(AsyncCold.get)
    download = blocking(AsyncCold.download)
    describe = blocking(AsyncCold.describe)
    list = blocking(AsyncCold.list)
    delete = blocking(AsyncCold.delete)
    scrub = blocking(AsyncCold.scrub)
    status = blocking(AsyncCold.status)

    @wraps(AsyncCold.put, assigned=["__doc__"])
    def put(self, name: str, content: Content) -> Stored:
        run, database = self._bridge.run, self._bridge.database
        cold = database.cold
        if isinstance(content, Buffer | Reader | str) or not isinstance(content, Iterable):
            return run(cold.put(name, content))
        # A generator or a cursor is the caller's code, which belongs in the caller's thread.
        hatch = _Hatch()
        try:
            run(hatch.open(cold, name))
            for piece in content:
                if not run(hatch.give(piece)):
                    break
            return run(hatch.finish())
        finally:
            if self._bridge.serves(database):
                run(hatch.close())

    @wraps(AsyncCold.stream, assigned=["__doc__"])
    def stream(self, name: str, start: int = 0, end: int | None = None) -> Generator[bytes]:
        async def take() -> bytes | None:
            return await anext(pieces, None)

        async def close() -> None:
            await pieces.aclose()

        bridge, database = self._bridge, self._bridge.database
        pieces = database.cold.stream(name, start, end)
        try:
            while bridge.serves(database):
                if (piece := bridge.run(take())) is None:
                    return
                yield piece
            raise Invalid("This blob's database is closed, or belongs to the parent process.")
        finally:
            if bridge.serves(database):
                bridge.run(close())


class _Hatch:
    """Passes pieces to a put that runs on the loop."""

    async def open(self, cold: AsyncCold, name: str) -> None:
        self._queue: asyncio.Queue[Buffer] = asyncio.Queue(1)
        self._put = asyncio.create_task(cold.put(name, self._pieces()))
        self._put.add_done_callback(lambda _: self._queue.shutdown(immediate=True))

    async def give(self, piece: Buffer) -> bool:
        """False once the put has failed. The caller may use its buffer again."""
        with suppress(asyncio.QueueShutDown):
            await self._queue.put(bytes(piece) if isinstance(piece, Buffer) else piece)
        return not self._put.done()

    async def finish(self) -> Stored:
        self._queue.shutdown()
        return await self._put

    async def close(self) -> None:
        self._put.cancel()
        await asyncio.gather(self._put, return_exceptions=True)

    async def _pieces(self) -> AsyncGenerator[Buffer]:
        with suppress(asyncio.QueueShutDown):
            while True:
                yield await self._queue.get()
