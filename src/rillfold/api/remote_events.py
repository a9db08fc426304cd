"""Reading server-sent events."""

from collections.abc import Container

import aiohttp

from rillfold.feeds.live.events import HEARTBEAT_S, Event, EventStream

SILENCE_S = 3 * HEARTBEAT_S
"""After this long without even a heartbeat, the server is taken for gone."""


class RemoteEvents(EventStream):
    def __init__(self, response: aiohttp.ClientResponse, names: Container[str]) -> None:
        super().__init__()
        self._response, self._names = response, names
        self._unread = b""

    async def receive(self) -> list[Event]:
        events: list[Event] = []
        while not events and not self.ended.is_set():
            try:
                chunk = await self._response.content.readany()
            except aiohttp.ClientError, TimeoutError:
                chunk = b""
            if not chunk:
                self.close()
            *blocks, self._unread = (self._unread + chunk).split(b"\n\n")
            for block in blocks:
                fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
                if (name := fields.get(b"event", b"").decode()) in self._names:
                    events.append(Event(name, fields[b"data"]))
        return events

    def close(self) -> None:
        super().close()
        self._response.close()
