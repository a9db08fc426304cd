"""Getting a file ready to load, so that each row counts once however often the file is loaded.

A file is cut into chunks at places that depend only on its rows, and also wherever an earlier load
of its beginning ended. A chunk's key is the hash of all the rows up to its end. So a repeat has
the same keys, and a grown file has new keys only for its tail.

The whole file is checked before anything is sent. Meanwhile its chunks wait, packed and digested,
in a temporary file: memory stays flat, and no row is parsed twice.
"""

import os
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace
from xxhash import xxh3_128, xxh3_128_hexdigest

from rillfold import limits
from rillfold.errors import Conflict, Invalid, TooLarge, Unavailable
from rillfold.streams import intake
from rillfold.streams.catalog import Stream
from rillfold.streams.files import Rows, open_file
from rillfold.streams.files.reader import split_rows
from rillfold.streams.intake import Checked, Parcel
from rillfold.streams.types import Load
from rillfold.streams.unseen import UnseenFields
from rillfold.times import from_us, now_us

PROBLEMS_LISTED = 1000
PACKING_AHEAD = 4


class Chunk(NamedTuple):
    key: str
    end_row: int
    """How many of the file's rows are in this chunk or before it."""
    parcels: list[Parcel]


class Survey:
    """One file's way from the disk to chunks. Call `begin`, then `read`, then `chunks`."""

    def __init__(self, stream: Stream, path: Path, *, skip_bad: bool) -> None:
        self._stream, self._path, self._skip_bad = stream, path, skip_bad
        self._resources = ExitStack()
        self._unseen = UnseenFields(stream.digester.fields, stream.digester.needed)
        self.skipped = 0
        self.problems: list[str] = []
        self.repeated = 0
        """How many leading rows a finished load has brought in already."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def begin(self) -> str:
        """Opens the file, and returns the `head` of its load."""
        reader = open_file(self._path, self._stream.digester.expected)
        self._reader = self._resources.enter_context(reader)
        self._first = reader.take(intake.BATCH_ROWS)
        self._head = xxh3_128_hexdigest(self._first.identity.partition(b"\n")[0])
        return self._head

    def read(
        self,
        earlier: Sequence[Load],
        report: Callable[[int, int], object],
        *,
        again: bool,
        allow_missing: bool,
    ) -> Load:
        """Checks every row. `earlier` are the loads with the same head."""
        place = spell_path(self._path.resolve())
        here = [load for load in earlier if load.path == place and not load.unloaded]
        last = max(here, key=lambda load: load.time, default=None)
        salt = last.salt if last else ""
        if again and not (last and salt and not last.done):
            salt, last = os.urandom(8).hex(), None
        try:
            self._spool = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            cutter = _Cutter([load for load in earlier if load.salt == salt], salt)
            packer = self._resources.enter_context(ThreadPoolExecutor(1))
            packing: deque[Future[Chunk]] = deque()
            bad_up_to = {0: 0}
            for whole in chain([self._first], intake.batches(self._reader)):
                for rows in cutter.cut(whole):
                    if checked := self._check(rows):
                        packing.append(packer.submit(self._pack, checked, cutter.hash, cutter.rows))
                    bad_up_to[cutter.rows] = self.skipped
                    while len(packing) > PACKING_AHEAD:
                        self._put_aside(packing.popleft().result())
                report(*self._reader.progress())
            for future in packing:
                self._put_aside(future.result())
            self._spool.flush()
        except OSError as error:
            raise Unavailable(f"A temporary copy of {self._path} failed: {error}.") from error
        if cutter.rows and not allow_missing and (problem := self._unseen.problem()):
            raise Invalid(f"{self._path} was not loaded, because {problem}")
        known = {load.id for load in cutter.matched}
        if last and last.id not in known and cutter.hash not in known:
            raise Conflict(
                f"{self._path} was loaded before, and its rows have since been changed or removed,"
                " so those that remain would count twice. Take the earlier load out with"
                " `rillfold unload`, load the new rows from a file of their own,"
                " or pass --again (again=True) to count every row anew."
            )
        extends = None
        if finished := [e for e in earlier if e.id in known and e.done and not e.unloaded]:
            longest = max(finished, key=lambda load: load.rows)
            self.repeated, extends = longest.rows, longest.tag
            self._leave_out(longest.skipped - bad_up_to[self.repeated])
        time = from_us(now_us())
        load = Load(cutter.hash, self._head, place, cutter.rows, time, salt, skipped=self.skipped)
        undone = sum(other.id == load.id and other.unloaded for other in earlier)
        return replace(load, round=undone, extends=extends)

    def chunks(self, load: Load) -> Iterator[Chunk]:
        """Those that no finished load has sent."""
        end = self._spool.tell()
        self._spool.seek(0)
        while self._spool.tell() < end:
            chunk: Chunk = pickle.load(self._spool)
            if chunk.end_row > self.repeated:
                for _, batch, _ in chunk.parcels:
                    batch.load = load.tag
                yield chunk

    def _leave_out(self, count: int) -> None:
        """Rows that are sound only by a later definition lie in chunks that have had their turn."""
        if count > 0 and not self._skip_bad:
            raise Conflict(
                f"An earlier load of {self._path} skipped {count:,} of its rows, which can now be"
                " read but cannot be told from those that were counted. Load them from a file of"
                " their own, or pass --skip-bad (skip_bad=True) to go on without them."
            )
        self.skipped += max(count, 0)

    def _check(self, rows: Rows) -> Checked | None:
        digester = self._stream.digester
        events = digester.parse(rows.events, rows.count)
        self._unseen.look(events)
        checked = intake.check(digester, events, rows.events)
        if not (bad := checked.digest.problems.keys() | rows.problems.keys()):
            return checked
        problems = intake.describe(rows, self._reader.unit, checked.digest.problems)
        if not self._skip_bad:
            hint = self._unseen.hint(problem := next(problems))
            raise Invalid(f"{self._path} was not loaded, because {problem}{hint}")
        self.skipped += len(bad)
        self.problems = [*self.problems, *problems][:PROBLEMS_LISTED]
        good = [line for index, line in enumerate(events.lines) if index not in bad]
        lines = intake.join_lines(good)
        return intake.check(digester, digester.parse(lines, len(good)), lines) if good else None

    def _pack(self, checked: Checked, key: str, end_row: int) -> Chunk:
        if len(checked.lines) > limits.BODY_BYTES:
            raise TooLarge(f"{self._path} has too many columns, or names too long, to load.")
        return Chunk(
            key, end_row, intake.pack(checked, self._stream.partitions, key.encode(), None)
        )

    def _put_aside(self, chunk: Chunk) -> None:
        pickle.dump(chunk, self._spool, pickle.HIGHEST_PROTOCOL)


def spell_path(path: Path) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return os.fsencode(path).decode(errors="backslashreplace")


class _Cutter:
    """Hashes rows, and cuts them where an earlier load of the same rows ended."""

    def __init__(self, earlier: Sequence[Load], salt: str) -> None:
        self._ends = deque(sorted(earlier, key=lambda load: load.rows))
        self._state = xxh3_128(salt.encode())
        self.rows = 0
        self.matched: list[Load] = []

    @property
    def hash(self) -> str:
        """Of the rows given out so far."""
        return self._state.hexdigest()

    def cut(self, rows: Rows) -> Iterator[Rows]:
        while self._ends and self._ends[0].rows <= self.rows + rows.count:
            load = self._ends.popleft()
            if load.rows <= self.rows:
                continue
            head, tail = split_rows(rows, load.rows - self.rows)
            state = self._state.copy()
            state.update(head.identity)
            if state.hexdigest() == load.id:
                self.matched.append(load)
                self._state, self.rows, rows = state, load.rows, tail
                yield head
        if rows.count:
            self._state.update(rows.identity)
            self.rows += rows.count
            yield rows
