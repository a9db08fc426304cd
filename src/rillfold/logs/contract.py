"""What a log provides: topics of partitions, each an ordered run of opaque records.

tests/logs/test_conformance.py holds every log to this. A log keeps no reader's progress.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from rillfold.errors import RillfoldError

RECORD_BYTES = 8 * 2**20
"""Every log takes a payload of this size."""

SOURCE_BYTES = 10


class Topic(NamedTuple):
    """A topic comes into being when it is first used."""

    name: str
    partitions: int
    restored: bool = False
    """Whether a restore has left sealed sources for it in the store. Logs ignore this."""
    foreign: bool = False
    """Whether it is a user's own, under the name that they gave it. Such a topic is only ever
    read, and is `NotFound` until they create it."""


class Extent(NamedTuple):
    """The offsets that a partition holds: start <= offset < end. They rise, perhaps with gaps."""

    partition: int
    source: bytes
    """Names this run of offsets for good, in `SOURCE_BYTES`. A re-created topic has new sources."""
    start: int
    end: int
    mine: bool = True
    """Whether it falls to this process to fold it. Only advice: two folders do no harm."""

    @property
    def sealed(self) -> bool:
        """Whether it came with a restore, and so precedes the extents that are listed after it."""
        return self.partition < 0


class Record(NamedTuple):
    offset: int
    time_us: int
    """When it arrived."""
    payload: bytes


class Fetched(NamedTuple):
    """Every record of `source` with start <= offset < end."""

    source: bytes
    start: int
    """Where the read began: past the offset asked for, if that was trimmed away."""
    end: int
    records: list[Record]


class Log(ABC):
    """An open log. It belongs to the event loop that opened it."""

    partitions: int
    """How many partitions a new stream should have."""

    local: bool
    """Whether catching up is so cheap that every query should do it first."""

    @abstractmethod
    async def append(
        self, topic: Topic, time_us: int, payloads: Sequence[tuple[int, bytes]]
    ) -> None:
        """Durably appends each (partition, payload). After `Unavailable`, some may be there."""

    @abstractmethod
    async def extents(self, topics: Sequence[Topic]) -> list[list[Extent]]:
        """The partitions of each topic, covering every acknowledged append. A topic that was
        never used may have none."""

    @abstractmethod
    async def share(self, topics: Sequence[Topic]) -> list[list[Extent] | RillfoldError]:
        """For a background folder, which calls this over and over with all of its topics: their
        extents, divided among such folders by `mine`, or why a topic cannot be reached."""

    @abstractmethod
    async def read(self, topic: Topic, partition: int, offset: int, max_bytes: int) -> Fetched:
        """Records from `offset` on: about `max_bytes` of them, and at least one if any is there."""

    @abstractmethod
    async def wait(self, timeout_s: float) -> None:
        """Returns early if there may be records that were not there at the last return."""

    @abstractmethod
    async def trim(self, topic: Topic, partition: int, offset: int, time_us: int) -> None:
        """Drops leading records, as far as they are both below `offset` and before `time_us`."""

    @abstractmethod
    async def drop(self, topic: Topic) -> None:
        """Removes a topic, if it exists."""

    @abstractmethod
    async def close(self) -> None:
        """Finishes the appends in flight and lets go of every connection and task."""

    async def amend(
        self, topic: Topic, partition: int, changes: Sequence[tuple[Record, Record | None]]
    ) -> bool:
        """Replaces or removes each record, if it still is as given. False if this log cannot."""
        return False

    async def size(self, topic: Topic) -> int | None:
        """The bytes of a topic's records, if this log can tell."""
        return None

    async def compact(self, *, thorough: bool = False) -> None:
        """As `Engine.compact`."""
        return

    async def file_bytes(self) -> int | None:
        """As `Engine.file_bytes`."""
        return None


def name_source(place: str, life: str, partition: int) -> bytes:
    """A source, from where its topic is and from an id that changes if that is re-created."""
    hashes = [blake2b(text.encode(), digest_size=4).digest() for text in (place, life)]
    return b"".join(hashes) + partition.to_bytes(2)


def is_other_life(source: bytes, known: Iterable[bytes]) -> bool:
    """Whether a source's topic is among those known, but only as it was before or after it was
    re-created."""
    lives = {other[4:8] for other in known if other[:4] == source[:4]}
    return bool(lives) and source[4:8] not in lives
