"""`db.records`."""

import builtins
import os
from collections.abc import Iterable, Mapping
from typing import Any

from rillfold import checks, limits
from rillfold.api.arguments import Entries, entries, names, stamp
from rillfold.api.backend import Backend
from rillfold.operations import records as ops
from rillfold.operations import search as search_ops
from rillfold.operations.records import DEFAULT_PAGE
from rillfold.records import rules
from rillfold.records.types import Collection, Created, Read, Record, RecordPage, Snapshot, Write
from rillfold.search.types import Found, Match


class AsyncRecords:
    """Collections of JSON records. A write takes effect once, however often it is retried."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def define(
        self,
        collection: str,
        *,
        unique: Iterable[str] = (),
        search: Iterable[str] = (),
        group: str | None = None,
    ) -> Collection:
        """Defines a collection, or changes its definition.

        No two records share a value in a `unique` field. Records with the same value in the
        `group` field, in any collection, can be changed together by `db.transact`.
        """
        request = ops.Defining(collection, ops.Definition(names(unique), names(search), group))
        return await self._backend.call(ops.define_collection, request)

    async def collections(self) -> builtins.list[Collection]:
        """Every collection's definition, by name."""
        return (await self._backend.call(ops.list_collections, ops.Everything())).collections

    async def create(
        self, collection: str, fields: Mapping[str, Any], *, id: str | None = None
    ) -> Record:
        """Creates a record, by default with a Snowflake id. What is taken raises `Conflict`."""
        id = (await self.new_ids(1))[0] if id is None else id
        write = rules.checked(Write("create", collection, id, as_fields(fields)))
        request = ops.Creating(collection, ops.NewRecord(write.fields, id), **_once())
        return await self._backend.call(ops.create_record, request)

    async def create_many(self, collection: str, records: Entries) -> Created:
        """Creates records, each of `fields` and optionally `id`. See `refused` in the result."""
        batch = entries(ops.NewRecord, records)
        checks.batch(batch, "records")
        unnamed = [record for record in batch if record.id is None]
        for record, id in zip(unnamed, await self.new_ids(len(unnamed)), strict=True):
            record.id = id
        request = ops.CreatingMany(collection, batch, **_once())
        return await self._backend.call(ops.create_records, request)

    async def get(self, collection: str, id: str) -> Record | None:
        """A record, or None."""
        return (await self.get_many(collection, [id]))[0]

    async def get_many(self, collection: str, ids: Iterable[str]) -> builtins.list[Record | None]:
        """The record for each id, or None."""
        wanted = names(ids)
        found: builtins.list[Record | None] = []
        for start in range(0, len(wanted), limits.PAGE_ITEMS):
            request = ops.GettingMany(collection, wanted[start : start + limits.PAGE_ITEMS])
            found += (await self._backend.call(ops.get_records, request)).records
        return found

    async def find(self, collection: str, field: str, value: str | float | bool) -> Record | None:
        """The record that has a value in a unique field, or None."""
        if (text := rules.as_text(value, field)) is None:
            return None
        request = ops.Finding(collection, field, text)
        return (await self._backend.call(ops.find_record, request)).record

    async def search(
        self,
        collection: str,
        query: str,
        *,
        match: Match = "substring",
        limit: int = search_ops.DEFAULT_RESULTS,
        wait: bool = False,
    ) -> Found:
        """The records with every word of `query` in their `search` fields, whole or in part.

        Case and accents are ignored, and no character is syntax. With `wait`, the index is first
        brought up to date, however long that takes.
        """
        request = search_ops.SearchRequest(collection, query, match, limit, wait)
        return await self._backend.call(search_ops.search_records, request)

    async def reindex(self, collection: str) -> None:
        """Makes every server rebuild its search index of a collection, and waits for one."""
        request = search_ops.Reindex(collection, os.urandom(16).hex())
        await self._backend.call(search_ops.reindex, request)

    async def patch(
        self,
        collection: str,
        id: str,
        fields: Mapping[str, Any] | None = None,
        *,
        remove: Iterable[str] = (),
    ) -> Record:
        """Sets some fields, each one whole, and removes others. Raises `NotFound` if it is gone."""
        write = rules.checked(Write("patch", collection, id, as_fields(fields), names(remove)))
        request = ops.Patching(collection, id, ops.Patch(write.fields, write.remove), **_once())
        return await self._backend.call(ops.patch_record, request)

    async def delete(self, collection: str, id: str) -> Record:
        """Deletes a record and frees its unique values. Raises `NotFound` if it is gone."""
        return await self._backend.call(ops.delete_record, ops.Deleting(collection, id, **_once()))

    async def list(
        self, collection: str, limit: int = DEFAULT_PAGE, cursor: str | None = None
    ) -> RecordPage:
        """A page of records, in the order of their ids. Pass its `next` as the cursor for more."""
        return await self._backend.call(ops.list_records, ops.Listing(collection, limit, cursor))

    async def new_ids(self, count: int = 1) -> builtins.list[str]:
        """Snowflake ids. They sort by the time at which they were made."""
        return (await self._backend.call(ops.make_ids, ops.Counted(count))).ids

    async def read_group(self, group: str | int) -> Snapshot:
        """All the records of a group at one moment, as JSON. `db.transact` is built on this."""
        return await self._backend.call(ops.read_group, ops.Grouped(group_name(group)))

    async def commit(
        self,
        group: str | int,
        writes: Iterable[Write],
        *,
        reads: Iterable[Read] = (),
        version: int = 0,
    ) -> None:
        """Applies writes together. Raises `Stale` if any of `reads` has changed since `version`."""
        body = ops.Transaction(version, [*reads], [*writes])
        request = ops.Committing(group_name(group), body, _key())
        await self._backend.call(ops.commit_transaction, request)


def group_name(group: str | int) -> str:
    return checks.name(rules.as_text(group, "group") or group, "group").decode()


def as_fields(given: Any) -> Any:
    return {} if given is None else given


def _key() -> str:
    return os.urandom(16).hex()


def _once() -> dict[str, Any]:
    return {"time": stamp(None), "key": _key()}
