"""One SQLite file, shared between an event loop, its threads and other processes."""

import asyncio
import fcntl
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, cast

from rillfold.concurrency import Batcher, in_thread
from rillfold.errors import Invalid, RillfoldError, Unavailable, Unreadable

type Job[Result] = Callable[[sqlite3.Connection], Result]

APPLICATION_ID = int.from_bytes(b"rill")
OLDEST_SQLITE = (3, 35)
LOCK_WAIT_S = 30.0
"""How long a write waits for another process's transaction."""
LOCK_POLL_S = 0.001
CHECKPOINT_WAIT_S = 0.05
"""How long emptying the WAL waits for readers at a time. Writes wait with it."""
INLINE_READ_S = 0.005
"""How long a read may hold the event loop before it starts over in a thread."""
STATEMENT_ROWS = 2048
READERS = 2
MAPPED_BYTES = 2**30

# Without an adapter, each parameter of these types costs a slow and fruitless search for one.
_AS_THEY_ARE: dict[type, Callable[[Any], Any]] = {bytes: bytes, bool: int, type(None): {}.get}
for _kind, _adapter in _AS_THEY_ARE.items():
    sqlite3.adapters.setdefault((_kind, sqlite3.PrepareProtocol), _adapter)


class Database:
    """Writes that arrive together share one synced transaction. Reads never wait for them."""

    def __init__(self, path: Path, schema: str, version: int, *, durable: bool) -> None:
        self._path = path
        self._inline_deadline = 0.0
        self._inline = _Slot(self._connect_inline)
        synchronous = "FULL" if durable else "OFF"
        self._writer = _Slot(lambda: self._connect(synchronous, factory=_Writer))
        self._readers = [_Slot(self._connect) for _ in range(READERS)]
        self._idle_readers = list(self._readers)
        self._write_thread = ThreadPoolExecutor(1, "rillfold-write")
        self._read_threads = ThreadPoolExecutor(READERS, "rillfold-read")
        self._group_commit = Batcher(self._commit_in_thread)
        try:
            self._writer.run(lambda connection: self._prepare(connection, schema, version))
        except BaseException as error:
            self._writer.close()
            raise self._translate(error) from error

    @classmethod
    async def open(cls, path: Path, schema: str, version: int, *, durable: bool) -> Database:
        return await in_thread(lambda: cls(path, schema, version, durable=durable))

    async def write[Result](self, job: Job[Result]) -> Result:
        """Runs a job in a transaction, perhaps with others, and returns once it is on disk."""
        result: Result = await self._group_commit(job)
        return result

    async def read[Result](self, job: Job[Result], *, large: bool = False) -> Result:
        """Runs a job that only reads. It may be interrupted and run again.

        A `large` one goes straight to a thread, and sees no write that comes while it runs.
        """
        try:
            if not large:
                try:
                    return self._inline.run(partial(self._read_inline, job))
                except sqlite3.OperationalError:
                    pass  # Out of time, or the file is locked. Any other fault will recur below.
            return await in_thread(partial(self._read_on_idle_reader, job), self._read_threads)
        except sqlite3.Error as error:
            raise self._translate(error) from error

    async def reclaim(self) -> None:
        """Gives some free pages back to the file system."""

        def release(connection: sqlite3.Connection) -> None:
            connection.executescript("PRAGMA incremental_vacuum(2048)")

        await self._alone(release)

    async def compact(self, *, thorough: bool) -> None:
        """Gives back every free page.

        A page that was split or merged keeps stale bytes. `thorough` writes the whole file anew,
        so that nothing deleted is left in it or in its WAL. Writes wait for that.
        """
        if thorough:
            await self._alone(_rewrite)
        while await self._alone(lambda c: c.execute("PRAGMA freelist_count").fetchall()[0][0]):
            await self.reclaim()
        deadline = time.monotonic() + LOCK_WAIT_S
        while not await self._alone(_empty_wal) and thorough:
            if time.monotonic() > deadline:
                raise Unavailable(f"A long read of {self._path} keeps its WAL from being emptied.")
            await asyncio.sleep(CHECKPOINT_WAIT_S)

    def file_bytes(self) -> int:
        return sum(path.stat().st_size for path in self._path.parent.glob(self._path.name + "*"))

    async def close(self) -> None:
        await self._group_commit.drain()
        self._read_threads.shutdown()
        self._write_thread.shutdown()
        for slot in (self._inline, *self._readers, self._writer):
            slot.close()

    async def _alone[Result](self, job: Job[Result]) -> Result:
        """Runs a job between transactions."""
        try:
            return await in_thread(partial(self._in_turn, job), self._write_thread)
        except sqlite3.Error as error:
            raise self._translate(error) from error

    def _in_turn[Result](self, job: Job[Result]) -> Result:
        return self._writer.run(lambda writer: cast(_Writer, writer).in_turn(job))

    def _connect(
        self,
        synchronous: str = "FULL",
        wait_s: float = LOCK_WAIT_S,
        factory: type[sqlite3.Connection] = sqlite3.Connection,
    ) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path,
            timeout=wait_s,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
            factory=factory,
        )
        connection.executescript(
            f"PRAGMA synchronous = {synchronous}; PRAGMA fullfsync = ON;"
            "PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 67108864;"
            "PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY"
        )
        return connection

    def _connect_inline(self) -> sqlite3.Connection:
        connection = self._connect(wait_s=0)
        # Any write empties a reader's page cache. Mapped pages stay.
        connection.execute(f"PRAGMA mmap_size = {MAPPED_BYTES}").fetchall()
        connection.set_progress_handler(lambda: time.monotonic() > self._inline_deadline, 5000)
        return connection

    def _prepare(self, connection: sqlite3.Connection, schema: str, version: int) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise Invalid(f"Rillfold needs SQLite 3.35 or later, not {sqlite3.sqlite_version}.")
        # Switching to WAL does not wait for a lock, so processes that start together take turns.
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if not connection.execute("SELECT 1 FROM sqlite_schema").fetchall():
                connection.executescript(
                    "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL;"
                    f"PRAGMA journal_mode = WAL; BEGIN; {schema};"
                    f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version};"
                    "COMMIT"
                )
        finally:
            os.close(folder)
        [(application, found)] = connection.execute(
            "SELECT * FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID:
            raise Unreadable(f"{self._path} is not a Rillfold file.")
        if found > version:
            raise Unreadable(
                f"{self._path} has format version {found}, and this release reads up to {version}."
                " Upgrade Rillfold."
            )

    def _read_inline[Result](self, job: Job[Result], connection: sqlite3.Connection) -> Result:
        self._inline_deadline = time.monotonic() + INLINE_READ_S
        return job(connection)

    def _read_on_idle_reader[Result](self, job: Job[Result]) -> Result:
        def in_one_snapshot(connection: sqlite3.Connection) -> Result:
            with connection:
                connection.execute("BEGIN")  # Or each statement would lock and unlock the file.
                return job(connection)

        reader = self._idle_readers.pop()
        try:
            return reader.run(in_one_snapshot)
        finally:
            self._idle_readers.append(reader)

    async def _commit_in_thread(self, jobs: list[Job[Any]]) -> list[Any]:
        return await in_thread(partial(self._commit, jobs), self._write_thread)

    def _commit(self, jobs: list[Job[Any]]) -> list[Any]:
        def transact(connection: sqlite3.Connection) -> list[Any]:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return [job(connection) for job in jobs]

        try:
            return self._in_turn(transact)
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, sqlite3.OperationalError):
                return [self._translate(error)] * len(jobs)
            # One job's own fault must not fail the others that shared its transaction.
            return [self._commit([job])[0] for job in jobs]

    def _translate(self, error: BaseException) -> BaseException:
        translated: RillfoldError
        if isinstance(error, sqlite3.OperationalError):
            translated = Unavailable(f"SQLite cannot use {self._path}: {error}.")
        elif type(error) is sqlite3.DatabaseError:
            translated = Unreadable(f"{self._path} is damaged: {error}.")
        else:
            return error
        translated.__cause__ = error
        return translated


def _rewrite(connection: sqlite3.Connection) -> None:
    try:
        connection.executescript("PRAGMA temp_store = FILE; VACUUM")
    finally:
        connection.executescript("PRAGMA temp_store = MEMORY")


def _empty_wal(connection: sqlite3.Connection) -> bool:
    connection.executescript(f"PRAGMA busy_timeout = {CHECKPOINT_WAIT_S * 1000:.0f}")
    try:
        [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.executescript(f"PRAGMA busy_timeout = {LOCK_WAIT_S * 1000:.0f}")
    return not busy


def as_values(
    rows: Sequence[Sequence[Any]], *, numbered: bool = False
) -> Iterator[tuple[str, list[Any]]]:
    """Cuts rows into VALUES lists with their parameters, one for each statement.

    Many rows in one statement spare a trip through the interpreter lock for each. Lists are padded
    with rows of NULL to a few fixed lengths, so that prepared statements get reused. With
    `numbered`, a last column holds each row's index in its list.
    """
    for start in range(0, len(rows), STATEMENT_ROWS):
        part = rows[start : start + STATEMENT_ROWS]
        length, width = padded_length(len(part)), len(part[0])
        padding = [None] * (width * (length - len(part)))
        yield placeholders(length, width, numbered), [*chain.from_iterable(part), *padding]


def padded_length(length: int) -> int:
    """The next number with at most three significant bits."""
    step = 1 << max(0, length.bit_length() - 3)
    return -(-length // step) * step


@cache
def placeholders(length: int, width: int, numbered: bool = False) -> str:
    row = ",".join("?" * width)
    return ",".join(f"({row},{n})" if numbered else f"({row})" for n in range(length))


class _Writer(sqlite3.Connection):
    """A connection that takes turns with the file's other writers, checkpoints included.

    SQLite checkpoints after a commit has let go of its own lock. Up to 3.51.2, a checkpoint that
    races another connection's commit can lose it: https://sqlite.org/wal.html#walresetbug
    """

    def __init__(self, path: Path, **options: Any) -> None:
        try:
            self._turn = Path(f"{path.resolve()}-lock").open("ab", 0)  # noqa: SIM115
        except OSError as error:
            raise sqlite3.OperationalError(error.strerror) from error
        super().__init__(path, **options)

    def in_turn[Result](self, job: Job[Result]) -> Result:
        deadline = time.monotonic() + LOCK_WAIT_S
        while True:
            try:
                fcntl.flock(self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("database is locked") from None
                time.sleep(LOCK_POLL_S)
        try:
            return job(self)
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def close(self) -> None:
        super().close()
        self._turn.close()


class _Slot:
    """A connection, opened on demand, that no fork can carry into a child process.

    SQLite tracks its file locks per process. A child that inherited an open connection would
    believe that it held locks, and its commits could be lost when the parent closed the file.
    """

    all: ClassVar[weakref.WeakSet[_Slot]] = weakref.WeakSet()
    registry_lock = threading.Lock()

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()
        with self.registry_lock:
            self.all.add(self)

    def run[Result](self, job: Job[Result]) -> Result:
        with self._lock:
            if self._connection is None:
                self._connection = self._connect()
            return job(self._connection)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @classmethod
    def before_fork(cls) -> None:
        cls.registry_lock.acquire()
        for slot in cls.all:
            slot._lock.acquire()
            slot.close()

    @classmethod
    def after_fork(cls) -> None:
        for slot in cls.all:
            slot._lock.release()
        cls.registry_lock.release()


os.register_at_fork(
    before=_Slot.before_fork, after_in_parent=_Slot.after_fork, after_in_child=_Slot.after_fork
)
