"""Folding this process's share of every stream, and keeping track of how far behind each is."""

import asyncio
import time

from rillfold.concurrency import logger
from rillfold.engines.contract import Engine
from rillfold.errors import RillfoldError
from rillfold.logs.contract import Log
from rillfold.streams import dead_letters
from rillfold.streams.catalog import Catalog, Outdated
from rillfold.streams.folder import Folder
from rillfold.streams.progress import read_progress
from rillfold.streams.switchboard import Switchboard

POLL_S = 0.5
"""How soon the background fold notices what other processes did."""
REST_RATIO = 8
LONGEST_REST_S = 1.0
"""A fold rewrites each cell that it touches, so one long run costs far less than many short ones.
Where queries fold for themselves, the background rests for a multiple of the time that it took."""


class Background:
    def __init__(
        self, engine: Engine, log: Log, catalog: Catalog, folder: Folder, switchboard: Switchboard
    ) -> None:
        self._engine, self._log, self._catalog = engine, log, catalog
        self._folder, self._switchboard = folder, switchboard
        self._folded: dict[str, object] = {}
        self.lags: dict[str, int | None] = {}
        """For each stream, how many records the background fold last found unfolded, or None if
        it could not tell."""
        self.dead_letters: dict[str, int] = {}
        """For each stream with a source, how many the background fold last counted."""

    async def fold_some(self) -> None:
        """One round: a run for each view that is behind, or else a wait."""
        try:
            streams = await self._catalog.all()
        except RillfoldError:
            self.lags, self._folded = dict.fromkeys(self.lags), {}
            raise
        for stream in streams:
            await self._switchboard.publish(stream)
        streams = [stream for stream in streams if not stream.dropped]
        self.lags = {stream.name: self.lags.get(stream.name, 0) for stream in streams}
        self.dead_letters = {s.name: self.dead_letters.get(s.name, 0) for s in streams if s.letters}
        worked, behind, failure, began_s = False, False, None, time.monotonic()
        topics = [stream.input for stream in streams]
        for stream, extents in zip(streams, await self._log.share(topics), strict=True):
            if isinstance(extents, RillfoldError):
                if self._folded.get(stream.name) is not type(extents):
                    logger.warning("The stream %r waits for its log: %s", stream.name, extents)
                self.lags[stream.name], self._folded[stream.name] = None, type(extents)
                continue
            if self._folded.get(stream.name) == (state := (stream.stamp, extents)):
                continue
            try:
                if stream.letters:
                    found = await dead_letters.read(self._engine, stream, 0)
                    self.dead_letters[stream.name] = found.count
                progress = await read_progress(self._engine, stream.fed)
                self.lags[stream.name] = max((made.lag(extents) for made in progress), default=0)
                await self._folder.note_rewind(
                    stream, extents, dict(zip(stream.fed, progress, strict=True))
                )
                if await self._folder.step(stream, [e for e in extents if e.mine], stream.views):
                    worked = True
                    progress = await read_progress(self._engine, stream.fed)
                    behind |= stream.rebuilding or any(made.lag(extents) for made in progress)
                elif not await self._switchboard.switch(stream, extents) and not stream.rebuilding:
                    self._folded[stream.name] = None if self.lags[stream.name] else state
            except Outdated:
                worked = True
            except Exception as error:
                failure = error  # One stream's trouble must not hold up the others.
        if failure:
            raise failure
        if not worked:
            await self._log.wait(POLL_S)
        elif self._log.local and not behind:
            await asyncio.sleep(min(REST_RATIO * (time.monotonic() - began_s), LONGEST_REST_S))
