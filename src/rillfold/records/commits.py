"""The coordinator: it queues the commits of each home, and decides many with one compare-and-set.

It holds no data. What it remembers of a home only saves a read, and the compare-and-set fails if
that is out of date. So any number of coordinators may serve one home, at a cost in speed alone.
"""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from rillfold import limits
from rillfold.concurrency import Batcher
from rillfold.engines.contract import Cell, Engine, Guarded
from rillfold.errors import Invalid, RillfoldError, Unavailable
from rillfold.records import homes, listing
from rillfold.records.catalog import Catalog, being_changed
from rillfold.records.claims import Claims, Overtaken
from rillfold.records.draft import Commit, Draft, Outcome
from rillfold.records.types import Collection

RECEIPTS_SPACE = "records-receipts"
RECEIPTS_IN_HOME = 256
RECEIPT_SHARDS = 16
HOMES_REMEMBERED = 64
ROUNDS = 8
"""Compare-and-sets that one batch may lose before its callers are told to try again."""
BACKOFF_S = 0.002

type Announce = Callable[[Collection, list[str]], None]


class Coordinator:
    def __init__(self, engine: Engine, catalog: Catalog, announce: Announce) -> None:
        self._engine, self._catalog, self._announce = engine, catalog, announce
        self.claims = Claims(engine)
        self._queues: dict[bytes, Batcher[Commit, Outcome]] = {}
        self._waiting: dict[bytes, int] = {}
        self._remembered: dict[bytes, Guarded] = {}

    async def submit(self, commit: Commit) -> Outcome:
        key = commit.home
        if row := self._remembered.get(key):
            _refuse_if_stale(row, commit)
        if (waiting := self._waiting.get(key, 0)) >= limits.QUEUED_COMMITS:
            raise Unavailable("Too many commits are waiting for this group or record.")
        if not waiting:
            self._queues[key] = Batcher(partial(self._decide, key))
        self._waiting[key] = waiting + 1
        try:
            return await self._queues[key](commit)
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key], self._queues[key]

    async def _decide(self, key: bytes, commits: list[Commit]) -> Sequence[Outcome | Exception]:
        guarded = self._engine.guarded
        row = self._remembered.get(key) if any(commit.writes for commit in commits) else None
        for round in range(ROUNDS):
            current = row is None
            if row is None:
                [row] = await guarded.get(homes.SPACE, [key])
            try:
                draft, verdicts = await self._draft(key, row, commits)
            except Overtaken:
                row = None
                continue
            # An answer counts only if it rests on a fresh read, or on a swap that succeeded.
            if await self._swap(draft) if draft.must_swap else current:
                self._remember(key, draft.row)
                return draft.outcomes(commits, verdicts)
            if current:
                await asyncio.sleep(random.uniform(0, BACKOFF_S * 2**round))
            row = None
        raise Unavailable("Other processes keep committing to this group or record first.")

    async def _draft(
        self, key: bytes, row: Guarded, commits: list[Commit]
    ) -> tuple[Draft, list[Outcome | RillfoldError]]:
        # Definitions are read after the row. A change to one closes the collection and then bumps
        # every listed home, so a commit under the old definition is either seen by it or fails.
        draft = Draft(key, row, await self._catalog.all(), self.claims)
        done = {*draft.notes.receipts, *await self._archived(draft, commits)}
        verdicts: list[Outcome | RillfoldError] = []
        for commit in commits:
            try:
                if commit.since > row.version:
                    if row.version < await self._version(key):
                        raise Overtaken
                    raise Invalid(f"This group has never been at version {commit.since}.")
                if commit.token in done or not commit.writes:
                    verdicts.append(draft.recall(commit))
                elif commit.errand in done:
                    raise Unavailable("The server that sent this commit has called it off.")
                else:
                    if commit.calls_off:
                        draft.call_off(commit.calls_off)
                        done.add(commit.calls_off)
                    verdicts.append(await draft.add(commit))
                    done.add(commit.token)
            except RillfoldError as error:
                verdicts.append(error)
        return draft, verdicts

    async def _version(self, key: bytes) -> int:
        return (await self._engine.guarded.get(homes.SPACE, [key]))[0].version

    async def _swap(self, draft: Draft) -> bool:
        rows = self._engine.rows
        if draft.listed:
            await listing.write(rows, draft.listed)
            # A change of definition may have passed this home by before it was listed.
            now = await self._catalog.all()
            for name in draft.touched:
                if now[name] != draft.collections[name]:
                    raise being_changed(name)
        await self._archive(draft)
        changes = draft.seal()
        try:
            swapped = await self._engine.guarded.swap(
                homes.SPACE, draft.key, draft.base.version, draft.row.version, changes
            )
        finally:
            for name, ids in draft.touched.items():
                self._announce(draft.collections[name], list(ids))
        if swapped:
            await listing.write(rows, draft.struck())
        return swapped

    async def _archive(self, draft: Draft) -> None:
        """Moves the receipts of earlier commits to plain rows, before the home forgets them."""
        earlier = homes.notes(draft.base).receipts
        if len(earlier) >= RECEIPTS_IN_HOME:
            expires = int(time.time()) + limits.RECEIPT_S
            cells: list[Cell] = [(*_place(draft.key, token), 0, b"", expires) for token in earlier]
            await self._engine.rows.write(RECEIPTS_SPACE, cells)
            kept = draft.notes.receipts[len(earlier) :]
            draft.notes = msgspec.structs.replace(draft.notes, receipts=kept, archived=True)

    async def _archived(self, draft: Draft, commits: list[Commit]) -> list[bytes]:
        # Each receipt stands for a version, so a commit from a recent snapshot has none out there.
        recent = draft.base.version - len(draft.notes.receipts)
        old = (commit for commit in commits if commit.writes and commit.since < recent)
        tokens = [token for commit in old for token in (commit.token, commit.errand) if token]
        if not tokens or not draft.notes.archived:
            return []
        places = [_place(draft.key, token) for token in tokens]
        found = await self._engine.rows.get(RECEIPTS_SPACE, places)
        return [token for token, receipt in zip(tokens, found, strict=True) if receipt]

    def _remember(self, key: bytes, row: Guarded) -> None:
        self._remembered.pop(key, None)
        self._remembered[key] = row
        if len(self._remembered) > HOMES_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]


def _refuse_if_stale(row: Guarded, commit: Commit) -> None:
    """A read that is stale stays so. Any past state of the home can therefore refuse a commit,
    with no engine call and no place in the queue, if it shows that no copy had applied."""
    if commit.reads and commit.since < row.version:
        notes = homes.notes(row)
        complete = not notes.archived or commit.since >= row.version - len(notes.receipts)
        if complete and commit.token not in notes.receipts:
            for read in commit.reads:
                homes.check_unchanged(row, notes.deleted, read, commit.since)


def _place(home: bytes, token: bytes) -> tuple[bytes, bytes]:
    return bytes([token[0] % RECEIPT_SHARDS]) + home, token
