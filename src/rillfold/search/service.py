"""Search, as the operations use it.

An edition is named for its store, its collection and its *recipe*: the `search` fields, and the
marks that `reindex` and a restore leave in the store. So one write there makes every server build
a new edition. Each answers from its old one until then, and drops that afterwards.
"""

import asyncio
import math
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from rillfold.engines.contract import Engine
from rillfold.errors import Invalid, RillfoldError, Unavailable
from rillfold.logs.contract import Extent, Log
from rillfold.records.service import Records
from rillfold.records.types import Collection, Record
from rillfold.search import notices, text
from rillfold.search.contract import Document, Index
from rillfold.search.edition import Edition, is_ahead
from rillfold.search.types import Found
from rillfold.times import now_us

SPACE = "search"
MARKS_ROW = b"marks"
EVERY_COLLECTION = ""

POLL_S = 0.1
"""How soon the background job notices a change."""
SURVEY_S = 1.0
"""How soon it notices anything else: a new collection, a `reindex` or an index that was deleted."""
AUDIT_SHARE = 0.05
"""Of a process's time."""
CATCH_UP_S = 0.25
"""How long a search may work on the index before it answers."""
CATCH_UP_ALONE_S = 2.0
"""The same, in a process with no background job to do that work."""
LOG_WAIT_S = 2.0
"""How long a search waits for the log before it does without."""
REPAIRS = 3
"""How often a search starts over because the index offered records that no longer match."""


class _Survey(NamedTuple):
    collection: Collection
    wanted: Edition
    serving: Edition
    unwanted: list[str]


class Search:
    def __init__(
        self,
        engine: Engine,
        records: Records,
        log: Log,
        own_notices: notices.Notices,
        identify: Callable[[], Awaitable[str]],
        open_index: Callable[[], Awaitable[Index]],
    ) -> None:
        self._engine, self._records, self._log, self._notices = engine, records, log, own_notices
        self._identify, self._open_index = identify, open_index
        self._opened: tuple[Index, str] | None = None
        self._opening = asyncio.Lock()
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._followed: dict[str, Extent | None] = {}
        """The notices of each collection, as the background job last saw them."""
        self._idle_until: dict[str, float] = {}
        self._next_audit = self._next_tidying = 0.0

    async def search(self, name: str, query: text.Query, limit: int, *, wait: bool) -> Found:
        """With `wait`, the index first takes in every change that was announced before."""
        if wait:
            survey, complete = await self._catch_up(name, math.inf)
        elif name in self._followed and not self._log.local:
            survey = await self._survey(name)
            complete = survey.wanted.is_current(self._followed.get(name))
        else:
            budget_s = CATCH_UP_S if name in self._followed else CATCH_UP_ALONE_S
            survey, complete = await self._catch_up(name, budget_s)
        if not query.needles[0]:
            return Found([], more=False, complete=True)
        for _ in range(REPAIRS):
            records, exact = await self._matches(survey, query, limit + 1)
            if exact:
                break
        return Found(records[:limit], len(records) > limit, complete and exact)

    async def prepare(self, wanted: Collection) -> None:
        """Goes before a definition. While it had no `search` fields a collection sent no notices,
        so an edition from before then must not be taken up again."""
        old = (await self._records.catalog.all()).get(wanted.name)
        if old and not old.search:
            await mark(self._engine, wanted.name, os.urandom(16))

    async def reindex(self, name: str, key: bytes) -> None:
        """Makes every index build the collection anew, and waits for this one."""
        _check_searchable(await self._records.catalog.get(name))
        await mark(self._engine, name, key)
        await self._catch_up(name, math.inf)

    async def follow_some(self) -> None:
        """One round of the background job: a step for each collection that needs one, or a wait."""
        try:
            await self._tidy()
            collections = (await self._records.catalog.all()).values()
            names = [collection.name for collection in collections if collection.search]
            found = await self._log.extents([*map(notices.topic, names)]) if names else []
        except RillfoldError:
            self._followed = {}
            raise
        before = self._followed
        self._followed = {name: _only(extents) for name, extents in zip(names, found, strict=True)}
        worked, failure = False, None
        for name, extent in self._followed.items():
            if extent != before.get(name) or time.monotonic() >= self._idle_until.get(name, 0):
                try:
                    worked |= await self._follow(name, extent)
                except RillfoldError as error:
                    failure = error  # One collection's trouble must not hold up the others.
        if failure:
            raise failure
        if not worked:
            await asyncio.sleep(POLL_S if names else SURVEY_S)

    async def _follow(self, name: str, extent: Extent | None) -> bool:
        self._idle_until[name] = 0
        edition = (await self._step(name, extent)).wanted
        if not edition.is_current(extent):
            return True
        if edition.audit_due and (began := time.monotonic()) >= self._next_audit:
            async with self._turns[name]:
                edition = (await self._survey(name)).wanted
                if not edition.note.owes_walk:
                    await edition.walk()
            self._next_audit = began + (time.monotonic() - began) / AUDIT_SHARE
            if extent and not edition.audit_due:
                await edition.trim_log()
        rest_s = self._next_audit - time.monotonic() if edition.audit_due else SURVEY_S
        self._idle_until[name] = time.monotonic() + min(rest_s, SURVEY_S)
        return False

    async def _catch_up(self, name: str, budget_s: float) -> tuple[_Survey, bool]:
        """Says whether it got there. Given a budget, it does without a log that is down."""
        try:
            async with asyncio.timeout(None if budget_s == math.inf else LOG_WAIT_S):
                await self._notices.flush()
                [extents] = await self._log.extents([notices.topic(name)])
        except Unavailable, TimeoutError:
            if budget_s == math.inf:
                raise
            return await self._survey(name), False
        extent, deadline = _only(extents), time.monotonic() + budget_s
        survey = await self._survey(name)
        while not survey.wanted.is_current(extent) and time.monotonic() < deadline:
            survey = await self._step(name, extent)
            if extent and survey.wanted.note.source not in (b"", extent.source):
                extent = _only(*await self._log.extents([notices.topic(name)]))
        return survey, survey.wanted.is_current(extent)

    async def _step(self, name: str, extent: Extent | None) -> _Survey:
        # The turn only saves work: whoever waits here usually finds it done.
        async with self._turns[name]:
            survey = await self._survey(name)
            wanted = survey.wanted
            if not wanted.note.fields:
                await wanted.begin(survey.collection.search, extent)
            for edition in {wanted, survey.serving}:
                await edition.read_notices(extent)
            if wanted.note.owes_walk:
                await wanted.walk()
            if not wanted.note.built:
                return survey
            index, _ = await self._open()
            for unwanted in survey.unwanted:
                await index.drop(unwanted)
            return survey._replace(serving=wanted, unwanted=[])

    async def _survey(self, name: str) -> _Survey:
        """The recipe is read after the editions, so none of them comes from a later one."""
        if not self._opened:
            _check_searchable(await self._records.catalog.get(name))
        index, identity = await self._open()
        prefix = f"{identity}_{notices.tag(name)}_"
        notes = await index.editions(prefix)
        collection = _check_searchable(await self._records.catalog.get(name))
        places = [(MARKS_ROW, scope.encode()) for scope in (EVERY_COLLECTION, name)]
        recipe = (collection.search, await self._engine.rows.get(SPACE, places))
        prefix += xxh3_64_hexdigest(msgspec.msgpack.encode(recipe))
        if not any(edition.startswith(prefix) for edition in notes):
            # No name comes back, so nobody's note can land on an edition that it is not about.
            await index.create(created := f"{prefix}_{now_us():014x}{os.urandom(4).hex()}")
            notes[created] = b""
        editions = [
            Edition(index, self._records, self._log, name, *e) for e in sorted(notes.items())
        ]
        wanted = next(edition for edition in editions if edition.name.startswith(prefix))
        serving = next((edition for edition in (wanted, *editions) if edition.note.built), wanted)
        return _Survey(collection, wanted, serving, [*notes.keys() - {wanted.name}])

    async def _matches(
        self, survey: _Survey, query: text.Query, limit: int
    ) -> tuple[list[Record], bool]:
        """Each hit is checked against its record. Says whether all of them still matched."""
        documents = await self._hits(survey.serving.name, query, limit)
        collection = survey.collection
        current = await self._records.versions(collection.name, list(documents))
        ranked = []
        for id, _, fields in current:
            if fields is not None:
                closeness = query.closeness(text.document(fields, collection.search))
                ranked += [] if closeness is None else [(closeness, id, fields)]
        if len(ranked) < len(current):
            await survey.serving.copy([r for r in current if is_ahead(r, documents[r.id])])
        return [Record(id, fields) for _, id, fields in sorted(ranked)], len(ranked) == len(current)

    async def _hits(self, edition: str, query: text.Query, limit: int) -> dict[str, Document]:
        """The loosest kind of match goes first: unless it fills the page, there are no others."""
        index, _ = await self._open()
        *closer, loosest = query.needles
        loose = await index.find(edition, loosest, limit)
        hits: dict[str, Document] = {}
        for needles in closer if len(loose) == limit else ():
            if len(hits) < limit and needles != loosest:
                hits |= {hit.id: hit for hit in await index.find(edition, needles, limit)}
        for hit in loose:
            hits.setdefault(hit.id, hit)
        return dict(list(hits.items())[:limit])

    async def _tidy(self) -> None:
        """Drops the editions of collections that no longer have `search` fields."""
        if self._opened and time.monotonic() >= self._next_tidying:
            self._next_tidying = time.monotonic() + 60 * SURVEY_S
            index, identity = self._opened
            with suppress(Unavailable):
                editions = await index.editions(f"{identity}_")
                collections = (await self._records.catalog.all()).values()
                tags = {notices.tag(each.name) for each in collections if each.search}
                for edition in editions:
                    if edition.split("_")[1] not in tags:
                        await index.drop(edition)

    async def _open(self) -> tuple[Index, str]:
        """Only when it is needed, so that an index that is down stops nothing else."""
        async with self._opening:
            if self._opened is None:
                identity = await self._identify()
                self._opened = await self._open_index(), identity
        return self._opened


async def mark_all(engine: Engine) -> None:
    """For after records were written with no notices, as a restore does."""
    await mark(engine, EVERY_COLLECTION, os.urandom(16))


async def mark(engine: Engine, collection: str, key: bytes) -> None:
    """Makes every index build a collection anew, once for each key."""
    place = (MARKS_ROW, collection.encode())
    [old] = await engine.rows.get(SPACE, [place])
    if old is None or old[1] != key:
        stamp = max(now_us(), old[0] + 1 if old else 0)
        await engine.rows.write(SPACE, [(*place, stamp, key, 0)])


def _only(extents: list[Extent]) -> Extent | None:
    return extents[0] if extents else None


def _check_searchable(collection: Collection) -> Collection:
    if not collection.search:
        raise Invalid(
            f"The collection {collection.name!r} has no `search` fields. Define it with some."
        )
    return collection
