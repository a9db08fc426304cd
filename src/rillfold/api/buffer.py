"""Holding samples for a moment, so that recording one costs no I/O."""

import asyncio
import atexit
import os
import threading
from collections import defaultdict

from rillfold import checks, limits
from rillfold.api.backend import Backend, Options, connect
from rillfold.concurrency import logger, repeat, require_loop
from rillfold.errors import Invalid, RillfoldError, TooLarge, Unavailable
from rillfold.operations.stats import Record, record_samples
from rillfold.streams.samples import Sample

FLUSH_PAUSE_S = 1.0
BUFFER_SAMPLES = 20_000
"""With this many waiting, recording waits for a flush, and fails if that does."""


class Buffer:
    """Any thread may add. A batch keeps its idempotency key until it is acknowledged."""

    def __init__(self, backend: Backend, options: Options) -> None:
        self._backend, self._options = backend, options
        self._open: dict[str, list[Sample]] = defaultdict(list)
        self._sealed: dict[str, Record] = {}
        self._tag_names: dict[str, set[str]] = {}
        self._size = 0
        self._refusal: RillfoldError | None = None
        self._closed = False
        self._lock = threading.Lock()
        self._flushing = asyncio.Lock()
        self._process = os.getpid()
        self._flusher = asyncio.create_task(repeat("Flushing stats", self._send, FLUSH_PAUSE_S))
        atexit.register(self._flush_at_exit)

    async def make_room(self) -> None:
        if self._size >= BUFFER_SAMPLES:
            require_loop()
            await self.flush()

    def add(self, stream: str, sample: Sample) -> None:
        sample.as_event()
        with self._lock:
            if self._closed:
                raise Invalid("This database is closed.")
            names = self._tag_names.get(stream) if isinstance(stream, str) else None
            if names is None or not names.issuperset(sample.tags):
                names = {*(names or ()), *sample.tags}
                if len(names) > limits.BY_FIELDS:
                    raise TooLarge(f"One stat takes up to {limits.BY_FIELDS} tag names.")
                self._tag_names[checks.label(stream, "stream")] = names
            self._open[stream].append(sample)
            self._size += 1

    async def flush(self) -> None:
        """Sends everything, and raises what any flush since the last was refused with."""
        if self._size:
            await self._send()
        if refusal := self._refusal:
            self._refusal = None
            raise refusal

    async def close(self) -> None:
        """What cannot be sent now gets one more try at exit."""
        self._closed = True
        self._flusher.cancel()
        try:
            await self.flush()
        finally:
            if not self._size:
                atexit.unregister(self._flush_at_exit)

    async def _send(self) -> None:
        async with self._flushing:
            await self._send_through(self._backend)

    async def _send_through(self, backend: Backend) -> None:
        with self._lock:
            for stream, samples in self._open.items():
                key = os.urandom(16).hex()
                self._sealed[key] = Record(stream, samples, key)
            self._open.clear()
            batches = dict(self._sealed)
        for key, batch in batches.items():
            try:
                await backend.call(record_samples, batch)
            except Unavailable:
                raise
            except RillfoldError as error:
                logger.error("Samples for %r were refused: %s", batch.stream, error)
                self._refusal = error
            with self._lock:
                self._size -= len(batch.samples) if self._sealed.pop(key, None) else 0

    def _flush_at_exit(self) -> None:
        """The loop may be gone by now, so this connects again on one of its own."""

        async def flush() -> None:
            backend = await connect(self._options._replace(background=False))
            try:
                await self._send_through(backend)
            finally:
                await backend.close()

        if self._size and self._process == os.getpid():
            loop = asyncio.new_event_loop()
            try:
                loop.run_until_complete(flush())
            except RillfoldError as error:
                logger.error("%d samples were lost at exit: %s", self._size, error)
            finally:
                loop.close()
