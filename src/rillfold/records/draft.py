"""The next state of a home, built up from a batch of commits. Each goes in whole or not at all."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from rillfold.engines.contract import Cell, Guarded
from rillfold.errors import Invalid, NotFound, RillfoldError, suggestion
from rillfold.records import homes, listing, rules
from rillfold.records.catalog import being_changed
from rillfold.records.claims import Claim, Claims, Value
from rillfold.records.homes import Stored
from rillfold.records.types import Collection, Fields, Read, Snapshot, Write


class Commit(Struct, frozen=True):
    """Writes to apply if what was read is as it was at the version `since`.

    One with no writes asks for a snapshot.
    """

    home: bytes
    group: str | None
    token: bytes = b""
    writes: list[Write] = []
    reads: list[Read] = []
    since: int = 0
    errand: bytes = b""
    """Names the copy that is sent to another server."""
    calls_off: bytes = b""
    """An errand that went unanswered, and must not apply after this commit has been refused."""


class Outcome(Struct, frozen=True):
    fields: Fields = {}
    """Of the last record written. For a delete, what it held."""
    snapshot: Snapshot | None = None


class Draft:
    def __init__(
        self, key: bytes, base: Guarded, collections: dict[str, Collection], claims: Claims
    ) -> None:
        self.key, self.base, self.collections, self._claims = key, base, collections, claims
        self.row, self.notes = base, homes.notes(base)
        self.touched: dict[str, dict[str, int]] = {}
        """For each collection, the ids written, each with the stamp that listed it."""
        self.listed: list[Cell] = []
        self.must_swap = False
        """Also if every commit was refused: moving on voids the claims that they had made."""

    async def add(self, commit: Commit) -> Outcome:
        for read in commit.reads:
            self._collection(commit, read.collection, read.id)
            homes.check_unchanged(self.row, self.notes.deleted, read, commit.since)
        row = Guarded(self.row.version + 1, dict(self.row.columns))
        shown = [self._apply(commit, write, row) for write in commit.writes]
        homes.check_size(row)
        places = dict.fromkeys((write.collection, write.id) for write in commit.writes)
        stamps = await self._claim([v for place in places for v in self._gains(row, *place)], row)
        # Nothing is refused from here on.
        for name, id in places:
            before, after = homes.stored(self.row, name, id), homes.stored(row, name, id)
            if before:
                listed = before.listed
            elif after:
                listed = stamps.get((name, id), row.version)
                self.listed.append(listing.cell(self.collections[name], id, listed, live=True))
            else:
                continue
            if after:
                row.columns[homes.column(name, id)] = after._replace(listed=listed).encode()
            else:
                self.notes.deleted[name] = row.version
            self.touched.setdefault(name, {})[id] = listed
        self.row, self.must_swap = row, True
        self.notes.receipts.append(commit.token)
        return Outcome(shown[-1])

    def call_off(self, errand: bytes) -> None:
        """Gives an errand a receipt, so that its commit is no longer applied."""
        self.row, self.must_swap = Guarded(self.row.version + 1, self.row.columns), True
        self.notes.receipts.append(errand)

    def recall(self, commit: Commit) -> Outcome:
        """The answer to a commit that has been applied before."""
        if not commit.writes:
            return Outcome()
        last = commit.writes[-1]
        record = homes.stored(self.row, last.collection, last.id)
        return Outcome(record.fields if record else last.fields)

    def seal(self) -> dict[bytes, bytes | None]:
        """Finishes the row, and returns how it differs from the base."""
        columns = self.row.columns | {homes.NOTES: msgspec.msgpack.encode(self.notes)}
        self.row, old = Guarded(max(self.row.version, self.base.version + 1), columns), self.base
        names = old.columns.keys() | columns.keys()
        return {n: columns.get(n) for n in names if columns.get(n) != old.columns.get(n)}

    def struck(self) -> list[Cell]:
        return [
            listing.cell(self.collections[name], id, listed, live=False)
            for name, ids in self.touched.items()
            for id, listed in ids.items()
            if homes.column(name, id) not in self.row.columns
        ]

    def outcomes(
        self, commits: Sequence[Commit], verdicts: Sequence[Outcome | RillfoldError]
    ) -> Sequence[Outcome | RillfoldError]:
        """Those who asked for a snapshot get the state after the whole batch."""
        if all(commit.writes for commit in commits):
            return verdicts
        seen = Outcome(snapshot=homes.snapshot(self.row, self.collections))
        return [v if c.writes else seen for c, v in zip(commits, verdicts, strict=True)]

    def _collection(self, commit: Commit, name: str, id: str | None) -> Collection:
        if (collection := self.collections.get(name)) is None:
            raise NotFound(f"There is no collection {name!r}.{suggestion(name, self.collections)}")
        if collection.changing:
            raise being_changed(name)
        if commit.group is None:
            if collection.group or homes.own_key(collection, id or "") != self.key:
                raise being_changed(name)
        elif collection.group is None:
            raise Invalid(f"{name!r} declares no group, so it cannot be part of a transaction.")
        return collection

    def _apply(self, commit: Commit, write: Write, row: Guarded) -> Fields:
        collection = self._collection(commit, write.collection, write.id)
        record = homes.stored(row, write.collection, write.id)
        before = record.fields if record else None
        if collection.group and commit.group:
            after = rules.applied_in_group(write, before, collection.group, commit.group)
        else:
            after = rules.applied(write, before)
        column = homes.column(write.collection, write.id)
        if after is None:
            del row.columns[column]
            return before or {}
        row.columns[column] = Stored(row.version, 0, rules.encode_fields(after)).encode()
        return after

    def _gains(self, row: Guarded, name: str, id: str) -> list[Value]:
        """The unique values that a record has in `row`, and did not have before."""
        collection = self.collections[name]
        before, after = homes.stored(self.row, name, id), homes.stored(row, name, id)
        gains = [Value(collection, None, id)] if collection.group and after and not before else []
        if after and collection.unique:
            had = rules.unique_values(collection.unique, before.fields if before else None)
            has = rules.unique_values(collection.unique, after.fields)
            gains += [Value(collection, field, text) for field, text in has - had]
        return gains

    async def _claim(self, values: list[Value], row: Guarded) -> dict[tuple[str, str], int]:
        """Returns the version of the claim on each id, which rises whichever group has it."""
        for value in values:
            if len(value.holders(row)) > 1:
                raise value.taken()
        stamps = {}
        # In one order everywhere, so that two writers do not wait for each other.
        for value in sorted(values, key=lambda value: value.key):
            version = await self._claims.take(value, Claim(self.key, self.base.version))
            self.must_swap = True
            if value.field is None:
                stamps[value.collection.name, value.text] = version
        return stamps
