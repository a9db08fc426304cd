"""Transactions. One runs in the caller on a snapshot of its group, and locks nothing."""

import builtins
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import msgspec

from rillfold import checks
from rillfold.api.arguments import names
from rillfold.api.records import AsyncRecords, as_fields, group_name
from rillfold.errors import Invalid, Stale, suggestion
from rillfold.records import rules
from rillfold.records.types import Fields, Read, Record, Share, Snapshot, Write

RETRY_S = 30.0
FIRST_PAUSE_S = 0.002
LONGEST_PAUSE_S = 0.25


class AsyncTransaction:
    """The records of one group as they were when it began, with its own writes on top."""

    def __init__(self, records: AsyncRecords, group: str, snapshot: Snapshot) -> None:
        self.group, self._records, self._snapshot = group, records, snapshot
        self._reads: set[Read] = set()
        self._writes: builtins.list[Write] = []
        self._written: dict[tuple[str, str], bytes | None] = {}
        self._ended = False

    @classmethod
    async def _begin(cls, records: AsyncRecords, group: str | int) -> Self:
        return cls(records, group_name(group), await records.read_group(group))

    async def get(self, collection: str, id: str) -> Record | None:
        """A record of this group, or None."""
        fields = self._fields(collection, id)
        self._reads.add(Read(collection, id))
        return None if fields is None else Record(id, fields)

    async def list(self, collection: str) -> builtins.list[Record]:
        """All of the group's records in a collection, by id."""
        ids = {*self._share(collection).records, *(i for c, i in self._written if c == collection)}
        self._reads.add(Read(collection))
        found = ((id, self._fields(collection, id)) for id in sorted(ids))
        return [Record(id, fields) for id, fields in found if fields is not None]

    async def create(
        self, collection: str, fields: Mapping[str, Any], *, id: str | None = None
    ) -> Record:
        """Creates a record in this group. Its group field may be left out."""
        if id is None:
            [id] = await self._records.new_ids(1)
        return self._write(Write("create", collection, id, as_fields(fields)))

    async def patch(
        self,
        collection: str,
        id: str,
        fields: Mapping[str, Any] | None = None,
        *,
        remove: Iterable[str] = (),
    ) -> Record:
        """Sets some fields, each one whole, and removes others."""
        return self._write(Write("patch", collection, id, as_fields(fields), names(remove)))

    async def delete(self, collection: str, id: str) -> Record:
        """Deletes a record, and returns what it held."""
        return self._write(Write("delete", collection, id))

    async def _commit(self) -> bool:
        """False if something that it read has changed, and so nothing was written."""
        self._ended = True
        if self._writes:
            try:
                await self._records.commit(
                    self.group, self._writes, reads=self._reads, version=self._snapshot.version
                )
            except Stale:
                return False
        return True

    def _write(self, write: Write) -> Record:
        write = rules.checked(write)
        name, id = write.collection, write.id
        before = self._fields(name, id)
        self._reads.add(Read(name, id))
        after = rules.applied_in_group(write, before, self._share(name).field, self.group)
        self._written[name, id] = None if after is None else msgspec.json.encode(after)
        self._writes.append(write)
        return Record(id, (before if after is None else self._fields(name, id)) or {})

    def _fields(self, collection: str, id: str) -> Fields | None:
        """A new copy each time, so that changing it changes nothing else."""
        checks.name(id, "id")
        document = self._written.get((collection, id), self._share(collection).records.get(id))
        return None if document is None else rules.decode_fields(document)

    def _share(self, collection: str) -> Share:
        if self._ended:
            raise Invalid("This transaction has ended.")
        shares = self._snapshot.collections
        if collection not in shares:
            raise Invalid(
                f"{collection!r:.60} is not a collection that declares a group, so it cannot be"
                f" part of a transaction.{suggestion(str(collection), shares)}"
            )
        return shares[collection]


def pauses(group: str | int, retry_s: float) -> Iterator[float]:
    """The wait before each run of a transaction. Raises once its time is up."""
    deadline, pause_s, runs = time.monotonic() + retry_s, FIRST_PAUSE_S, 1
    yield 0
    while time.monotonic() < deadline:
        yield random.uniform(0, pause_s)
        pause_s, runs = min(2 * pause_s, LONGEST_PAUSE_S), runs + 1
    raise Stale(
        f"A transaction on {group!r:.60} ran {runs} times, and each time what it read had changed."
        " Nothing was written."
    )
