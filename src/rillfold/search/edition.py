"""Keeping one build of one collection's index up to date.

It reads the collection's notices in order, and it *walks* the collection: at full speed when it is
new or notices are known to be missing, and otherwise slowly, as an audit. Both come down to copying
records as they are now, which is safe in any order and from any number of processes. The note of
how far it has come is saved last.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import msgspec
from msgspec.structs import replace

from rillfold import limits
from rillfold.concurrency import in_thread
from rillfold.logs.contract import Extent, Log
from rillfold.records.service import Records
from rillfold.records.types import Versioned
from rillfold.search import notices, text
from rillfold.search.contract import Document, Index
from rillfold.times import DAY, MINUTE, now_us

READ_BYTES = 32 * limits.KIB
INLINE_RECORDS = 50
AUDIT_PAUSE_US = MINUTE
"""From the end of one walk to the start of the next."""
NOTICES_KEPT_US = DAY
"""An index that has been away for longer walks the collection."""


class Note(msgspec.Struct, frozen=True):
    """True of the edition from when it is written, so a stale one only causes repeated work."""

    fields: tuple[str, ...] = ()
    source: bytes = b""
    offset: int = 0
    """Every notice before this has been dealt with, or is covered by the walk that is owed."""
    built: bool = False
    owes_walk: bool = True
    walked_to: str | None = None
    walked_us: int = 0
    """When a walk last ended."""


class Edition:
    def __init__(
        self, index: Index, records: Records, log: Log, collection: str, name: str, note: bytes
    ) -> None:
        self._index, self._records, self._log = index, records, log
        self._collection, self.name = collection, name
        self.note = msgspec.json.decode(note or b"{}", type=Note)

    def is_current(self, extent: Extent | None) -> bool:
        return not self.note.owes_walk and not self._is_behind(extent)

    @property
    def audit_due(self) -> bool:
        return not 0 <= now_us() - self.note.walked_us < AUDIT_PAUSE_US

    async def begin(self, fields: tuple[str, ...], extent: Extent | None) -> None:
        """Its first walk covers all the notices so far."""
        source, end = (extent.source, extent.end) if extent else (b"", 0)
        await self._save(Note(fields, source, end))

    async def read_notices(self, extent: Extent | None) -> None:
        if extent is None or not self._is_behind(extent):
            return
        note = self.note
        if note.source in (b"", extent.source) and note.offset >= extent.start:
            fetched = await self._log.read(
                notices.topic(self._collection), 0, note.offset, READ_BYTES
            )
            changed = [notices.decode(record.payload) for record in fetched.records]
            if (fetched.source, fetched.start) == (
                extent.source,
                note.offset,
            ) and None not in changed:
                ids = sorted(set(chain.from_iterable(filter(None, changed))))
                await self.copy(await self._records.versions(self._collection, ids))
                await self._save(replace(note, source=extent.source, offset=fetched.end))
                return
        await self._save(Note(note.fields, extent.source, extent.end, note.built))

    async def walk(self) -> None:
        """Compares the next page of records with their documents."""
        page, after = await self._records.scan(self._collection, self.note.walked_to)
        if self.note.built:
            known = await self._index.get(self.name, [record.id for record in page])
            page = [record for record in page if is_ahead(record, known.get(record.id))]
        await self.copy(page)
        note = replace(self.note, walked_to=after)
        if after is None:
            note = replace(note, built=True, owes_walk=False, walked_us=now_us())
        await self._save(note)

    async def trim_log(self) -> None:
        topic = notices.topic(self._collection)
        await self._log.trim(topic, 0, self.note.offset, now_us() - NOTICES_KEPT_US)

    async def copy(self, records: Sequence[Versioned]) -> None:
        if records:
            work = partial(_documents, records, self.note.fields)
            documents = work() if len(records) <= INLINE_RECORDS else await in_thread(work)
            await self._index.put(self.name, documents)

    def _is_behind(self, extent: Extent | None) -> bool:
        if extent is None or not extent.end:
            return False
        return extent.source != self.note.source or extent.end > self.note.offset

    async def _save(self, note: Note) -> None:
        await self._index.note(self.name, msgspec.json.encode(note))
        self.note = note


def is_ahead(record: Versioned, document: Document | None) -> bool:
    if document is None:
        return record.fields is not None
    bare = Document(record.id, record.version.hex(), None if record.fields is None else "")
    return bare.rank > document.rank


def _documents(records: Sequence[Versioned], searched: Sequence[str]) -> list[Document]:
    return [
        Document(id, version.hex(), None if fields is None else text.document(fields, searched))
        for id, version, fields in records
    ]
