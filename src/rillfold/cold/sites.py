"""Three sites: which of their places a shard belongs in, and asking all of them at once."""

import asyncio
import itertools
import os
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from pathlib import PurePath

import msgspec
from xxhash import xxh3_64_intdigest

from rillfold.cold import layout
from rillfold.cold.layout import File
from rillfold.cold.locations import open_place
from rillfold.cold.place import Place
from rillfold.cold.shards import NEEDED, SHARDS
from rillfold.cold.survey import Held, Survey
from rillfold.errors import Invalid, Unavailable

type Location = str | os.PathLike[str]
type Spelling = str | Sequence[Location | Sequence[Location]]

SITES = 3
WRITTEN = 12
"""The shards that a write must reach: two sites' worth."""
LOOK_S = 5.0
"""How long a place gets to say what it has of one blob."""
STALL_S = 20.0
"""How long it gets for any other step."""
SLOW_S = 1.0
REST_S = 30.0
"""A place that took over `SLOW_S` to fail is passed over for this long, if others will do."""


def spell(sites: Spelling) -> list[list[str]]:
    """The places of each site, from `A,B,C`, where a site of several is written `A1+A2`."""
    given = sites.split(",") if isinstance(sites, str) else sites
    found = [_places(site) for site in given]
    if len(found) != SITES or not all(site and all(site) for site in found):
        raise Invalid(
            "Cold storage takes three sites, written A,B,C. Each is an s3:// URL, a folder, or"
            " several folders joined by +."
        )
    return found


def _places(site: Location | Sequence[Location]) -> list[str]:
    if isinstance(site, str):
        return [place.strip() for place in site.split("+")]
    return [os.fspath(place) for place in ([site] if isinstance(site, os.PathLike) else site)]


class Sites:
    def __init__(self, sites: Spelling) -> None:
        self.sites = [[open_place(location) for location in site] for site in spell(sites)]
        self.places = [place for site in self.sites for place in site]
        self._resting: dict[Place, tuple[float, str]] = {}
        for one, other in itertools.permutations(self.places, 2):
            (host, path), (other_host, other_path) = one.address(), other.address()
            if host == other_host and PurePath(path).is_relative_to(other_path):
                raise Invalid(f"The places {one.location} and {other.location} overlap.")

    def homes(self, name: str) -> list[Place]:
        """The place of each shard. Shards are found wherever they are, so this may change."""
        turn = xxh3_64_intdigest(name.encode())
        each = SHARDS // SITES
        sites = [self.sites[(shard // each + turn) % SITES] for shard in range(SHARDS)]
        return [site[(shard + turn // SITES) % len(site)] for shard, site in enumerate(sites)]

    def homes_of(self, survey: Survey, version: str) -> list[Place]:
        """The same share for each place, with as few shards moved as that allows.

        So processes that name the sites in different orders do not undo each other's work.
        """
        usual = self.homes(survey.name)
        room, homes = Counter(usual), dict[int, Place]()
        held = [(shard, held.place) for shard, held in survey.shards(version)]
        held.sort(key=lambda pair: pair[1] is not usual[pair[0]])
        for shard, place in (*held, *enumerate(usual), *itertools.product(range(SHARDS), room)):
            if shard not in homes and room[place]:
                homes[shard] = place
                room[place] -= 1
        return [homes[shard] for shard in range(SHARDS)]

    def require(self, name: str, down: dict[Place, str], shards: int) -> None:
        if (reach := sum(place not in down for place in self.homes(name))) < shards:
            raise Unavailable(
                f"Only {reach} of the {SHARDS} shards of {name!r:.100} are in reach, and this needs"
                f" {shards}. {reasons(down)}"
            )

    def resting(self) -> dict[Place, str]:
        """The places to pass over, provided that they are all of one site."""
        found = {p: why for p, (end, why) in self._resting.items() if end > time.monotonic()}
        return found if any(found.keys() <= set(site) for site in self.sites) else {}

    async def attempt[Result](
        self, place: Place, step: Awaitable[Result], timeout_s: float | None = None
    ) -> Result:
        """A place that hangs is as unavailable as one that fails."""
        began, timeout_s = time.monotonic(), timeout_s or STALL_S
        try:
            try:
                async with asyncio.timeout(timeout_s):
                    return await step
            except TimeoutError:
                raise Unavailable(f"{place.location}: no answer in {timeout_s:g} s.") from None
        except Unavailable as error:
            if time.monotonic() - began > min(SLOW_S, timeout_s / 2):
                self._resting[place] = (time.monotonic() + REST_S, str(error))
            raise

    async def each[Result](
        self,
        step: Callable[[Place], Awaitable[Result]],
        down: dict[Place, str],
        places: Iterable[Place] | None = None,
        timeout_s: float | None = None,
    ) -> dict[Place, Result]:
        """Asks the places that are not down, and adds those that fail to `down`."""
        results = {}

        async def ask(place: Place) -> None:
            try:
                results[place] = await self.attempt(place, step(place), timeout_s)
            except Unavailable as error:
                down[place] = str(error)

        asked = dict.fromkeys(self.places if places is None else places)
        await asyncio.gather(*(ask(place) for place in asked if place not in down))
        return results

    async def survey(self, name: str, down: dict[Place, str] | None = None) -> Survey:
        """Any `NEEDED` shards' places include one that the last write reached."""

        async def look(place: Place) -> list[File | None]:
            return [layout.parse(*entry) async for entry in place.list(layout.folder(name))]

        down = self.resting() if down is None else down
        survey = Survey(name, down=dict(down))
        found = await self.each(look, survey.down, timeout_s=LOOK_S)
        for place in self.places:
            survey.held += [Held(place, file) for file in found.get(place, ()) if file]
        if down and len(survey.down) > len(down):
            return await self.survey(name, {})  # Those that were passed over are needed after all.
        self.require(name, survey.down, NEEDED)
        return survey

    async def surveys(
        self, prefix: str, after: str | None, down: dict[Place, str]
    ) -> AsyncGenerator[Survey]:
        """Of every name that starts with `prefix`, in order. Adds to `down` as places fail."""
        start = layout.key(prefix)
        first = max(start.removesuffix("/"), layout.past(after) if after else "")

        async def files(place: Place) -> AsyncGenerator[File]:
            async with aclosing(place.list(start.rpartition("/")[0], first)) as entries:
                async for entry in entries:
                    if entry.name.startswith(start):
                        if file := layout.parse(*entry):
                            yield file
                    elif entry.name > start:
                        return

        async def advance(place: Place) -> list[File]:
            """Past the files of `name`, which it returns."""
            taken = []
            while place not in heads or ((head := heads[place]) and head.name == name):
                taken.append(heads.get(place))
                heads[place] = await anext(listings[place], None)
            return [file for file in taken if file]

        heads: dict[Place, File | None] = {}
        name = ""
        async with AsyncExitStack() as stack:
            listings = {p: await stack.enter_async_context(aclosing(files(p))) for p in self.places}
            while True:
                found = await self.each(advance, down)
                self._require_overlap(down)
                if name:
                    held = [Held(place, file) for place, some in found.items() for file in some]
                    yield Survey(name, held, dict(down))
                if not (names := [h.name for p, h in heads.items() if h and p not in down]):
                    return
                name = min(names)

    async def mark(
        self, survey: Survey, version: str, size_bytes: int | None, places: Iterable[Place]
    ) -> None:
        """Only a mark's path is ever read. Its text is for people."""
        path = layout.mark_path(survey.name, version, size_bytes)
        said = {"name": survey.name, "size_bytes": size_bytes}
        # A delete must work on a full disk.
        text = b"" if size_bytes is None else msgspec.json.encode(said) + b"\n"
        await self.each(lambda place: place.put(path, text), survey.down, places)

    async def remove(self, held: Collection[Held], down: dict[Place, str]) -> int:
        """Returns how many shards went."""

        async def clear(place: Place) -> int:
            files = [file for at, file in held if at is place]
            await asyncio.gather(*(place.delete(file.path) for file in files))
            return sum(file.shard is not None for file in files)

        return sum((await self.each(clear, down, (place for place, _ in held))).values())

    def _require_overlap(self, down: dict[Place, str]) -> None:
        """A listing is whole unless the places that are down could hold all of some write."""
        each = SHARDS // SITES
        shares = [-(-each // len(site)) * sum(p in down for p in site) for site in self.sites]
        if sum(min(each, share) for share in shares) >= WRITTEN:
            raise Unavailable(f"Too much of cold storage is down to list it. {reasons(down)}")


def reasons(down: dict[Place, str]) -> str:
    return " ".join(down.values())


def locations(places: Iterable[Place]) -> list[str]:
    return sorted({place.location for place in places})
