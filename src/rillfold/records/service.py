"""Records, whichever way their collection keeps them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from rillfold import checks, limits
from rillfold.engines.contract import Engine
from rillfold.errors import Conflict, Invalid, NotFound, RillfoldError, TooLarge, Unsupported
from rillfold.records import claims, defining, homes, listing, plain, rules
from rillfold.records.catalog import Catalog, being_changed
from rillfold.records.claims import Value
from rillfold.records.commits import Announce, Coordinator
from rillfold.records.defining import AT_ONCE, Definer
from rillfold.records.draft import Commit, Outcome
from rillfold.records.ids import NODES_SPACE, Ids
from rillfold.records.mending import mend
from rillfold.records.reading import Reader
from rillfold.records.types import (
    Collection,
    Fields,
    Read,
    Record,
    RecordPage,
    Snapshot,
    Versioned,
    Write,
)
lazy from rillfold.cluster import Cluster
lazy from rillfold.records.relay import Relay

KEYED_IDS_SPACE = "records-keyed-ids"
LOCAL_SPACES = (KEYED_IDS_SPACE, defining.SPACE, NODES_SPACE)
"""Guarded rows that order this deployment's work. Without them, plain records restore to a farm."""


class Records:
    def __init__(self, engine: Engine, node_id: int | None = None) -> None:
        self._engine = engine
        self.catalog = Catalog(engine.rows)
        self.ids = Ids(engine, node_id)
        self.listeners: list[Announce] = []
        """Each is told the ids that a write may have changed. It must not raise or block."""
        self._turns = plain.Turns()
        self._reader = Reader(engine, self.catalog)
        self._coordinator = Coordinator(engine, self.catalog, self._announce)
        self._submit: Callable[[Commit], Awaitable[Outcome]] = self._coordinator.submit
        self.define = Definer(engine, self.catalog, self._reader, self._coordinator.claims).define
        self.read = self._reader.read

    async def coordinate(self, cluster: Cluster) -> None:
        """Until cancelled, sends each group's commits to one member, and takes this one's share."""
        relay = Relay(cluster, self._coordinator.submit)
        self._submit = relay.submit
        try:
            await relay.serve()
        finally:
            self._submit = self._coordinator.submit

    async def versions(self, name: str, ids: Sequence[str]) -> list[Versioned]:
        return await self.read([(name, id) for id in ids])

    async def get(self, name: str, ids: Sequence[str]) -> list[Record | None]:
        found = await self.versions(name, ids)
        return [None if each.fields is None else Record(each.id, each.fields) for each in found]

    async def page(self, name: str, limit: int, after: str | None) -> RecordPage:
        collection, more = await self.catalog.get(name), True
        records: list[Record] = []
        while more and len(records) < limit:
            ids, more = await listing.page(
                self._engine.rows, collection, after, limit - len(records)
            )
            records += filter(None, await self.get(name, ids))
            after = ids[-1] if ids else None
        return RecordPage(records, after if more else None)

    async def scan(self, name: str, after: str | None = None) -> tuple[list[Versioned], str | None]:
        """The next records by id, deleted ones included, and where to go on from."""
        collection = await self.catalog.get(name)
        ids, more = await listing.page(
            self._engine.rows, collection, after, limits.PAGE_ITEMS, deleted=True
        )
        return await self.versions(name, ids), ids[-1] if more else None

    async def find(self, name: str, field: str, text: str) -> Record | None:
        collection = await self.catalog.get(name)
        if field not in collection.unique:
            unique = ", ".join(collection.unique) or "none"
            raise Invalid(f"{field!r:.60} is not a unique field of {name!r}. It has: {unique}.")
        value = Value(collection, field, text)
        [row] = await self._engine.guarded.get(claims.SPACE, [value.key])
        if claim := claims.claim_in(row):
            [home] = await self._engine.guarded.get(homes.SPACE, [claim.home])
            for id in value.holders(home):
                if record := homes.stored(home, name, id):
                    return Record(id, record.fields)
        return None

    async def new_id(self, name: str, key: str | None) -> str:
        """An id for a record that came without one. The same key always gets the same id."""
        await self.catalog.get(name)
        [id] = await self.ids.take(1)
        if key is None:
            return str(id)
        try:
            guarded, row_key = self._engine.guarded, rules.token(key, name)
        except Unsupported as error:
            raise Unsupported(
                f"With an idempotency key, send an id too: POST /v1/ids makes one. {error}"
            ) from None
        if await guarded.swap(KEYED_IDS_SPACE, row_key, 0, 1, {b"": b"%d" % id}):
            return str(id)
        [row] = await guarded.get(KEYED_IDS_SPACE, [row_key])
        return row.columns[b""].decode()

    async def write(
        self, name: str, writes: Sequence[Write], key: str | None, time_us: int
    ) -> list[Fields | RillfoldError]:
        """Applies checked writes to distinct records, each by itself. A refusal is its answer."""
        collection = await self.catalog.get(name)
        if collection.changing:
            raise being_changed(name)
        keyed = [(write, rules.token(key, write.action, name, write.id)) for write in writes]
        if not collection.layout:
            try:
                async with self._turns.take(writes):
                    return await plain.write(
                        self._engine.rows, self.catalog, collection, keyed, time_us
                    )
            finally:
                self._announce(collection, [write.id for write in writes])
        checks.each(writes, lambda write: _check_declared(collection, write))
        replies: list[Fields | RillfoldError] = []
        for start in range(0, len(keyed), AT_ONCE):
            step = (self._commit_one(collection, *each) for each in keyed[start : start + AT_ONCE])
            replies += await asyncio.gather(*step)
        return replies

    async def mend(self) -> list[str]:
        """For after a restore. Returns warnings."""
        collections = await self.catalog.all()
        return await mend(self._engine, self._reader, self._coordinator.claims, collections)

    async def begin(self, group: str) -> Snapshot:
        outcome = await self._submit(Commit(homes.group_key(group), group))
        return outcome.snapshot or Snapshot(0, {})

    async def commit(
        self, group: str, since: int, reads: list[Read], writes: list[Write], key: str | None
    ) -> None:
        if writes:
            token = rules.token(key, "commit")
            await self._submit(Commit(homes.group_key(group), group, token, writes, reads, since))

    async def _commit_one(
        self, collection: Collection, write: Write, token: bytes
    ) -> Fields | RillfoldError:
        if write.action == "create" and (group := rules.group_of(collection, write.fields)):
            places = [homes.group_key(group)]
        else:
            [address] = await self._reader.locate([(collection, write.id)])
            # If this is a repeat, its receipt may be in a group that the id has since left.
            places = [*address.former, address.home] if address.home else []
        for home in places:
            try:
                commit = Commit(home, homes.group_in(home), token, [write])
                return (await self._submit(commit)).fields
            except NotFound:
                continue
            except (Conflict, TooLarge) as error:
                return error
        return rules.missing(collection.name, write.id)

    def _announce(self, collection: Collection, ids: list[str]) -> None:
        for listener in self.listeners if ids else ():
            listener(collection, ids)


def _check_declared(collection: Collection, write: Write) -> None:
    rules.unique_values(collection.unique, write.fields)
    if write.action == "create":
        rules.group_of(collection, write.fields)
