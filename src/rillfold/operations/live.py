"""Live feeds."""

from rillfold import checks
from rillfold.feeds.live.events import EventStream
from rillfold.feeds.types import Counts, Item, Reload
from rillfold.operations.declaration import Message, operation
from rillfold.operations.store import Store


class WatchRequest(Message):
    feed: str
    counts: bool = False
    last_event_id: str | None = None


@operation(
    "GET",
    "/v1/feeds/live",
    headers={"last_event_id": "Last-Event-ID"},
    events={"add": Item, "remove": Item, "edit": Item, "reload": Reload, "counts": Counts},
)
async def watch_feed(store: Store, request: WatchRequest) -> EventStream:
    """Watch a feed and those it follows, as server-sent events.

    Every write acknowledged after the reply's headers comes as an event, or is covered by a
    `reload`. Nothing is replayed: with a `Last-Event-ID`, the first event is a `reload`.
    With `counts=true`, the unseen and unread counts come at the start and whenever they change.
    """
    feed = checks.name(request.feed, "feed")
    watcher = await store.feeds.hub.watch(feed, resumed=request.last_event_id is not None)
    return store.notifications.with_counts(feed, watcher) if request.counts else watcher
