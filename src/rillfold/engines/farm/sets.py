"""Sets on a farm, in Roshi's layout: a sorted set of live members and another of deleted ones."""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from operator import itemgetter
from time import monotonic
from typing import Any

from rillfold.algebra.lww import Mark
from rillfold.engines.contract import Entry, Hit, Partial, Scanned, Sets, Window
from rillfold.engines.farm import scripts
from rillfold.engines.farm.layout import DELETED, LIVE, ROSHI_SPACE, affixes
from rillfold.engines.farm.page import Page, Pair
from rillfold.engines.farm.quorum import Outcome, Policy, Route
from rillfold.engines.farm.repair import Repairs, ask_each, write_repair
from rillfold.engines.farm.replicas import Job, Replicas, jobs
from rillfold.engines.farm.scan import list_keys, scan_page
from rillfold.errors import Unavailable

# Each of these keeps one script to a few milliseconds.
COMMAND_ENTRIES = 500
COMMAND_KEYS = 1000
SELECT_HITS = 5000
MERGE_HITS = 50_000
"""Keys times limit in one fan-in. It reads that many only if the keys all hold the same items."""

CONTINUED_KEYS = 16
"""Keys of one select that are read on at a time, when their first round was not enough."""

_key, _deleted = itemgetter(0), itemgetter(3)


class FarmSets(Sets):
    def __init__(self, replicas: Replicas, repairs: Repairs) -> None:
        self._replicas = replicas
        self._repairs = repairs
        self._meter = replicas.meter

    async def write(self, space: str, entries: Sequence[Entry]) -> None:
        await self._replicas.write(self.write_jobs(space, self._replicas.split(entries, _key)))

    def write_jobs(
        self, space: str, groups: list[tuple[Route, Sequence[Entry]]], origin: str = "client"
    ) -> Iterator[Job]:
        cap = self._replicas.options.max_size if space == ROSHI_SPACE else 0

        def pack(part: Sequence[Entry]) -> bytes:
            words: list[Any] = [*_names(space), cap, origin, bytes(map(_deleted, part))]
            for key, member, score, _ in part:
                words += key, member, float(score) or 0  # Never -0.0.
            return scripts.set_write(*words)

        return jobs(groups, COMMAND_ENTRIES, pack)

    async def lookup(self, space: str, members: Sequence[Pair]) -> list[Mark | None]:
        marks, failure = await self._lookup(space, members, self._replicas.quorum)
        if failure:
            raise failure
        return [marks[pair] for pair in members]

    async def select(
        self, space: str, keys: Sequence[bytes], window: Window
    ) -> Partial[dict[bytes, list[Hit]]]:
        found: dict[bytes, list[Hit]] = {key: [] for key in keys}
        if window.limit <= 0 or not found:
            return Partial(found)
        blank = Page(window)
        # With no far bound and no second round, an answer that the replicas agree on is the page.
        plain = blank.far is None and blank.size == window.limit
        lost: dict[bytes, Unavailable] = {}
        pages: dict[bytes, Page] = {}
        disputed: set[Pair] = set()
        for part, answers in _answered(await self._read(space, list(found), blank, False), lost):
            if plain and len(answers) == 1:
                found.update(zip(part, map(_key_hits, part, answers[0], strict=False), strict=True))
                continue
            for key, *versions in zip(part, *answers, strict=True):
                if versions.count(versions[0]) == len(versions):
                    del versions[1:]
                pages[key] = Page(window)
                disputed |= pages[key].sift([[_key_hits(key, flat) for flat in versions]])
        if pages:
            marks = await self._settle(space, disputed, lost)
            for page in pages.values():
                page.settle(marks)
            short = [key for key, page in pages.items() if not page.done]
            for start in range(0, len(short), CONTINUED_KEYS):
                some = short[start : start + CONTINUED_KEYS]
                await asyncio.gather(*(self._fill(space, [key], pages[key], lost) for key in some))
            found.update((key, page.hits) for key, page in pages.items())
        missing = _missing(lost, len(found))
        for key in missing:
            del found[key]
        return Partial(found, missing)

    async def merge(
        self, space: str, keys: Sequence[bytes], window: Window, *, distinct: bool = False
    ) -> Partial[list[Hit]]:
        keys = list(dict.fromkeys(keys))
        page = Page(window, distinct)
        lost: dict[bytes, Unavailable] = {}
        await self._fill(space, keys, page, lost)
        return Partial(page.hits, _missing(lost, len(keys)))

    async def trim(self, space: str, keys: Sequence[bytes], below: float) -> None:
        head = *_names(space), float(below)
        pack = partial(_pack, scripts.set_trim, head)
        work = list(jobs(self._replicas.split(keys), COMMAND_ENTRIES, pack))
        while work:
            work = [job for job, unfinished in await self._replicas.write(work) if any(unfinished)]

    async def keys(
        self, space: str, prefixes: tuple[bytes, ...], cursor: bytes | None = None
    ) -> Scanned[bytes]:
        return await list_keys(self._replicas, space, (LIVE, DELETED), prefixes, cursor)

    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Entry]:
        pairs, cursor = await scan_page(self._replicas, space, (LIVE, DELETED), prefix, cursor)
        marks = zip(pairs, await self.lookup(space, pairs), strict=True)
        return Scanned([(*pair, *mark) for pair, mark in marks if mark], cursor)

    async def _fill(
        self, space: str, keys: list[bytes], page: Page, lost: dict[bytes, Unavailable]
    ) -> None:
        while keys and not page.done:
            done = await self._read(space, keys, page, True)
            disputed = page.sift(
                list(map(_merged, answers)) for _, answers in _answered(done, lost)
            )
            marks = await self._settle(space, disputed, lost) if disputed else {}
            if lost:
                keys = [key for key in keys if key not in lost]
                page.forget(set(lost))
            page.settle(marks)

    async def _read(
        self, space: str, keys: list[bytes], page: Page, merging: bool
    ) -> list[tuple[Job, Outcome]]:
        """One round of a page, by the read strategy: of all keys together, or of each by itself."""
        began = monotonic()
        replicas = self._replicas
        prefix, suffix = affixes(space, LIVE)
        pack: Callable[[Sequence[bytes]], bytes]
        if merging or page.near or page.far:
            script = scripts.set_merge if merging else scripts.set_select
            pack = partial(_pack, script, (prefix, suffix, *_window_arguments(page)))
        else:
            pack = partial(scripts.set_ends, prefix, suffix, page.size, page.window.ascending)
        most_keys = min(COMMAND_KEYS, (MERGE_HITS if merging else SELECT_HITS) // page.size)
        work = jobs(replicas.split(keys), most_keys, pack)
        policy = replicas.select_policy(len(keys))
        late = partial(self._repair_late, space, merging) if policy.linger else None
        done = await replicas.read(work, policy, late, replicas.options.select_gap_s)
        self._meter.timings_s["select.blocking"].append(monotonic() - began)
        for _, answers in done:
            for answer in () if isinstance(answers, Unavailable) else answers:
                hits = len(answer) // 3 if merging else sum(map(len, answer)) // 2
                self._meter.counts["select.retrieved"] += hits
        return done

    async def _settle(
        self, space: str, disputed: set[Pair], lost: dict[bytes, Unavailable]
    ) -> dict[Pair, Mark | None]:
        if not disputed:
            return {}
        self._repair(space, disputed)
        marks, failure = await self._lookup(space, list(disputed), self._replicas.settling)
        if failure:
            lost.update((key, failure) for key, _ in disputed - marks.keys())
        return marks

    async def _lookup(
        self, space: str, pairs: Sequence[Pair], policy: Policy
    ) -> tuple[dict[Pair, Mark | None], Unavailable | None]:
        """The marks that could be read, and why the others could not."""
        marks: dict[Pair, Mark | None] = {}
        failure = None
        for job, answers in await self._replicas.read(self._lookup_jobs(space, pairs), policy):
            if isinstance(answers, Unavailable):
                failure = answers
            else:
                marks.update(zip(job[2], _winners(list(map(_marks, answers))), strict=True))
        return marks, failure

    def _lookup_jobs(self, space: str, pairs: Sequence[Pair]) -> Iterator[Job]:
        head, groups = _names(space), self._replicas.split(pairs, _key)
        return jobs(groups, COMMAND_ENTRIES, lambda part: scripts.set_lookup(*head, *chain(*part)))

    def _repair(self, space: str, disputed: set[Pair]) -> None:
        self._meter.counts["select.repair_needed"] += len(disputed)
        self._repairs.request(self._mend, space, disputed)

    def _repair_late(self, space: str, merging: bool, job: Job, answers: list[Any]) -> None:
        versions = [
            set(
                _merged(answer) if merging else chain(*map(_key_hits, job[2], answer, strict=False))
            )
            for answer in answers
        ]
        if disputed := set.union(*versions) - set.intersection(*versions):
            self._repair(space, {(key, member) for _, member, key in disputed})

    async def _mend(self, space: str, pairs: Sequence[Pair]) -> None:
        """Gives each member's winning mark, score and kind together, to the replicas without it."""
        for route, command, part in self._lookup_jobs(space, pairs):
            held = {i: _marks(answer) for i, answer in (await ask_each(route, command)).items()}
            winners = _winners(list(held.values())) if held else []
            for instance, marks in held.items():
                rows = zip(part, winners, marks, strict=True)
                lacking = [
                    (k, m, best[0], best[1]) for (k, m), best, own in rows if best and best != own
                ]
                lacking.sort(key=lambda entry: not entry[3])  # Deletes make room under the cap.
                for _, write, some in self.write_jobs(space, [(route, lacking)], "repair"):
                    await write_repair(self._meter, instance, write, len(some))


def _names(space: str) -> tuple[bytes, bytes, bytes]:
    return *affixes(space, LIVE), affixes(space, DELETED)[1]


def _pack(script: scripts.Script, head: tuple[Any, ...], keys: Sequence[bytes]) -> bytes:
    return script(*head, *keys)


def _window_arguments(page: Page) -> tuple[Any, ...]:
    """As lua/window.lua takes them."""
    ascending, near = page.window.ascending, page.near or ()
    beyond = math.inf if ascending else -math.inf
    start: tuple[Any, ...] = near or (-beyond, b"")
    return (
        page.size,
        b"up" if ascending else b"down",
        b"distinct" if page.distinct else b"",
        float(page.far[0]) if page.far else beyond,
        len(near),
        float(start[0]),
        *(*start, b"")[1:3],
    )


def _key_hits(key: bytes, flat: list[bytes]) -> list[Hit]:
    return list(zip(map(float, flat[1::2]), flat[::2], repeat(key)))


def _merged(flat: list[bytes]) -> list[Hit]:
    return list(zip(map(float, flat[::3]), flat[1::3], flat[2::3], strict=True))


def _marks(scores: list[bytes | None]) -> list[Mark | None]:
    return [
        (float(live), False) if live else (float(deleted), True) if deleted else None
        for live, deleted in zip(scores[::2], scores[1::2], strict=True)
    ]


def _winners(answers: list[list[Mark | None]]) -> list[Mark | None]:
    if len(answers) == 1:
        return answers[0]
    return [max(filter(None, marks), default=None) for marks in zip(*answers, strict=True)]


def _answered(
    done: list[tuple[Job, Outcome]], lost: dict[bytes, Unavailable]
) -> Iterator[tuple[Sequence[bytes], list[Any]]]:
    """The keys and answers of the jobs that succeeded. The others' keys go into `lost`."""
    for (_, _, keys), outcome in done:
        if isinstance(outcome, Unavailable):
            lost.update(dict.fromkeys(keys, outcome))
        else:
            yield keys, outcome


def _missing(lost: dict[bytes, Unavailable], keys: int) -> Sequence[bytes]:
    if lost and len(lost) == keys:
        raise next(iter(lost.values()))
    return list(lost) or ()
