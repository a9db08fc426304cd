"""Calling the async API from blocking code: an event loop in a thread, shared by all callers."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any, ClassVar, Concatenate, Self, cast, get_origin

import uvloop

from rillfold import limits
from rillfold.api.database import AsyncDatabase
from rillfold.api.live import AsyncWatch
from rillfold.concurrency import NeedsLoop, without_loop
from rillfold.errors import Invalid
from rillfold.feeds.types import Update


class Bridge:
    """Owns the loop and the async database. After a fork, the child opens both anew."""

    def __init__(self, database: AsyncDatabase) -> None:
        self._options = database.options
        self._closed = False
        self._inherited: list[object] = []
        self._reopening: dict[int, threading.Lock] = {}
        self._start()

    @property
    def database(self) -> AsyncDatabase:
        if self._closed:
            raise Invalid("This database is closed.")
        if self._process != (process := os.getpid()):
            with self._reopening.setdefault(process, threading.Lock()):
                if self._process != process:
                    # Collecting the parent's loop would unregister its sockets for the parent too.
                    self._inherited.append((self._loop, self._database))
                    self._start()
        return self._database

    @property
    def closed(self) -> bool:
        return self._closed

    def serves(self, database: AsyncDatabase) -> bool:
        """False once that has been closed, or left behind in the parent of a fork."""
        return not self._closed and self._process == os.getpid() and database is self._database

    def run[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        if threading.current_thread() is self._thread:
            coroutine.close()  # It could start only once this call had returned.
            raise Invalid("A callback that the database is running cannot call the database.")
        done = threading.Lock()
        done.acquire()
        tasks: list[asyncio.Task[Result]] = []

        def begin() -> None:
            tasks.append(self._loop.create_task(coroutine))
            tasks[0].add_done_callback(lambda _: done.release())

        self._loop.call_soon_threadsafe(begin)
        try:
            done.acquire()
        except BaseException:
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            raise
        try:
            return tasks[0].result()
        except asyncio.CancelledError:
            raise Invalid("This database was closed during the call.") from None

    def close(self) -> None:
        closing = not self._closed and self._process == os.getpid()
        self._closed = True
        if closing:
            try:
                self.run(self._database.close())
            finally:
                self._stop()

    def _start(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="rillfold", daemon=True)
        self._thread.start()
        try:
            self._database = self.run(AsyncDatabase(self._options).__aenter__())
        except BaseException:
            self._stop()
            raise
        self._process = os.getpid()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    def _stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()


class Blocking[Part]:
    """The blocking twin of one part of the async API, such as `feeds`."""

    part: ClassVar[str] = ""
    """Its name in the database. The database itself has none."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    def _target(self) -> Part:
        database = self._bridge.database
        return cast(Part, getattr(database, self.part) if self.part else database)


def blocking[Part, **Arguments, Result](
    method: Callable[Concatenate[Part, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate[Blocking[Part], Arguments], Result]:
    """An async method as a blocking one, with the same signature and documentation."""
    parameters = method.__code__.co_varnames[1:]
    hints = {name: getattr(k, "__value__", k) for name, k in method.__annotations__.items()}
    origins: dict[str, Any] = {name: get_origin(hint) for name, hint in hints.items()}
    lazy = {name for name, origin in origins.items() if origin is Iterable}

    def drawn(name: str, value: Any) -> Any:
        """A generator or a cursor is the caller's code, which belongs in the caller's thread."""
        pending = name in lazy and isinstance(value, Iterable) and not isinstance(value, Collection)
        return list(value) if pending else value

    @wraps(method)
    def call(self: Blocking[Part], /, *args: Any, **kwargs: Any) -> Result:
        if lazy:
            args = (*map(drawn, parameters, args, strict=False), *args[len(parameters) :])
            kwargs = {name: drawn(name, value) for name, value in kwargs.items()}
        return self._bridge.run(method(self._target(), *args, **kwargs))

    return call


class Watch:
    """The blocking twin of `AsyncWatch`, in effect from the start. Any thread may close it."""

    def __init__(self, bridge: Bridge, watch: AsyncWatch) -> None:
        self._bridge, self._database = bridge, bridge.database
        self._watch = bridge.run(watch.__aenter__())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Update:
        if (update := self.next()) is None:
            raise StopIteration
        return update

    def next(self, timeout_s: float | None = None) -> Update | None:
        """The next update. None if there is none in that time, or if the watch is closed."""
        if not self._bridge.serves(self._database):
            raise Invalid("This watch's database is closed, or belongs to the parent process.")
        return self._bridge.run(self._watch.next(timeout_s))

    def close(self) -> None:
        if self._bridge.serves(self._database):
            self._bridge.run(self._watch.close())


def watching[Part, **Arguments](
    method: Callable[Concatenate[Part, Arguments], AsyncWatch],
) -> Callable[Concatenate[Blocking[Part], Arguments], Watch]:
    """As `blocking`, for a method whose reply goes on."""

    @wraps(method)
    def call(self: Blocking[Part], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Watch:
        bridge = self._bridge
        return Watch(bridge, method(getattr(bridge.database, self.part), *args, **kwargs))

    return call


def iterating[Part, **Arguments, Result](
    method: Callable[Concatenate[Part, Arguments], AsyncIterator[Result]],
) -> Callable[Concatenate[Blocking[Part], Arguments], Iterator[Result]]:
    """An async generator as a plain one. It reads ahead, to save trips to the loop's thread."""

    async def take(items: AsyncIterator[Result]) -> list[Result]:
        taken = []
        async for item in items:
            taken.append(item)
            if len(taken) == limits.PAGE_ITEMS:
                break
        return taken

    @wraps(method)
    def call(
        self: Blocking[Part], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Iterator[Result]:
        items = method(getattr(self._bridge.database, self.part), *args, **kwargs)
        while taken := self._bridge.run(take(items)):
            yield from taken

    return call


def eager[Part, **Arguments, Result](
    method: Callable[Concatenate[Part, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate[Blocking[Part], Arguments], Result]:
    """As `blocking`, for a method that is often quicker than the trip to the loop's thread.

    It is tried in the caller's thread first, so it must be safe to start over.
    """
    on_loop = blocking(method)

    @wraps(method)
    def call(self: Blocking[Part], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with suppress(NeedsLoop):
            return without_loop(method(self._target(), *args, **kwargs))
        return on_loop(self, *args, **kwargs)

    return call
