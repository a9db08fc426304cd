"""Scrubbing on a schedule. How far it has got is kept in the sites, for whoever runs it next."""

import asyncio
from contextlib import suppress

import msgspec

from rillfold.cold.place import Place
from rillfold.cold.scrub import MB_PER_S, Pace, Scrub, add
from rillfold.cold.sites import LOOK_S, Sites
from rillfold.cold.types import ColdStatus, PlaceStatus, Scrubbed
from rillfold.concurrency import logger
from rillfold.errors import NotFound
from rillfold.times import from_us, now_us

FILE = "scrub.json"
IDLE_S = 15.0
FULL_US = 7 * 24 * 3600 * 10**6
QUICK_US = 3600 * 10**6
"""From the end of one scrub to the start of the next of its kind."""


class Diary(msgspec.Struct):
    """Only advice: if it is lost or damaged, a scrub starts over."""

    written_us: int = 0
    full_us: int = 0
    quick_us: int = 0
    last: Scrubbed = msgspec.field(default_factory=Scrubbed)
    rotten: list[str] = []
    """Blobs that the last full scrub found lost, which a quick one could take for sound."""
    full: Scrubbed | None = None
    quick: Scrubbed | None = None
    """Each scrub so far, if it is under way."""


class Upkeep:
    def __init__(self, sites: Sites, mb_per_s: float | None) -> None:
        mb_per_s = MB_PER_S if mb_per_s is None else mb_per_s
        Pace(mb_per_s)  # Checks it.
        self._sites, self._mb_per_s = sites, mb_per_s
        self._was_down: set[Place] = set()
        self._is_busy = False

    async def scrub(self, after: str | None, mb_per_s: float | None, *, quick: bool) -> Scrubbed:
        """One page. It counts towards the scrub under way if it goes on where that one stopped."""
        rate = self._mb_per_s if mb_per_s is None else mb_per_s
        page = await Scrub(self._sites, rate, quick=quick).run(after)
        down = self._sites.resting()
        diary = await self._read(down)
        so_far = Scrubbed() if after is None else diary.quick if quick else diary.full
        if so_far and so_far.next == after:
            self._note(diary, add(so_far, page), quick=quick)
            content = msgspec.json.encode(diary)
            await self._sites.each(lambda place: place.put(FILE, content), down)
        return page

    async def tend(self) -> None:
        """For a job to repeat."""
        if not self._is_busy:
            await asyncio.sleep(IDLE_S)
        self._is_busy = False
        self._is_busy = await self.step()

    async def step(self) -> bool:
        """One page of whichever scrub is due, or False. A place's return makes a quick one due."""
        down: dict[Place, str] = {}
        diary, now = await self._read(down), now_us()
        full = bool(diary.full) or not 0 <= now - diary.full_us < FULL_US
        quick = bool(diary.quick) or not 0 <= now - diary.quick_us < QUICK_US
        quick |= bool(self._was_down - down.keys())
        self._was_down = set(down)
        if quick or full:
            so_far = diary.quick if quick else diary.full
            page = await self.scrub(so_far.next if so_far else None, None, quick=quick)
            if page.lost:
                logger.error("Cold storage cannot read %d blobs: %r", page.lost, page.lost_names)
        return quick or full

    async def status(self) -> ColdStatus:
        down: dict[Place, str] = {}
        diary = await self._read(down)
        places = [
            PlaceStatus(place.location, number, down.get(place))
            for number, site in enumerate(self._sites.sites, 1)
            for place in site
        ]
        scrubbed = from_us(diary.full_us) if diary.full_us else None
        return ColdStatus(places, scrubbed, diary.last.degraded, diary.last.lost)

    def _note(self, diary: Diary, total: Scrubbed, *, quick: bool) -> None:
        diary.written_us = max(now := now_us(), diary.written_us + 1)
        under_way = total if total.next else None
        diary.quick, diary.full = (under_way, diary.full) if quick else (diary.quick, under_way)
        if under_way:
            return
        if quick:
            total.lost += len({*diary.rotten} - {*total.lost_names})
        else:
            diary.full_us, diary.rotten = now, [] if total.unreached else total.lost_names
        diary.quick_us, diary.last = now, total

    async def _read(self, down: dict[Place, str]) -> Diary:
        async def read(place: Place) -> Diary:
            with suppress(NotFound, ValueError):
                return msgspec.json.decode(await place.read(FILE), type=Diary)
            return Diary()

        found = await self._sites.each(read, down, timeout_s=LOOK_S)
        return max(found.values(), key=lambda diary: diary.written_us, default=Diary())
