"""`db.notifications`."""

from collections.abc import Sequence
from typing import Literal

from rillfold.api.arguments import names, stamp, wire_time
from rillfold.api.backend import Backend
from rillfold.feeds.types import Counts
from rillfold.operations import social as ops
from rillfold.operations.feeds import DEFAULT_PAGE
from rillfold.social.types import NotificationPage
from rillfold.times import Time


class AsyncNotifications:
    """What is seen and read in a feed. Any feed will do: add to it with `db.feeds.add`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def read(
        self,
        feed: str,
        limit: int = DEFAULT_PAGE,
        cursor: str | None = None,
        *,
        only: Literal["unseen", "unread"] | None = None,
        by: Sequence[str] = ops.BY,
        window: str = ops.WINDOW,
        timezone: str = ops.TIMEZONE,
        actor: str = ops.ACTOR,
        sample: int = ops.SAMPLE,
        attach: Sequence[str] = (),
        reactions: Sequence[str] = (),
        viewer: str | None = None,
    ) -> NotificationPage:
        """Groups as from `db.feeds.grouped`, each `seen` and `read` or not, and the counts."""
        extras = names(attach), names(reactions), viewer
        request = ops.NotificationRequest(
            feed, limit, cursor, *extras, names(by), window, actor, sample, timezone, only
        )
        return await self._backend.call(ops.read_notifications, request)

    async def counts(self, feed: str) -> Counts:
        """How many of the newest 100 items are unseen and unread, and whether there are more."""
        return await self._backend.call(ops.count_notifications, ops.OfFeed(feed))

    async def mark_all_seen(self, feed: str, *, until: Time | None = None) -> Counts:
        """Marks the items that are there now, or those of them dated up to `until`."""
        request = ops.MarkAll(feed, wire_time(until), stamp(None))
        return await self._backend.call(ops.mark_all_seen, request)

    async def mark_all_read(self, feed: str, *, until: Time | None = None) -> Counts:
        """As `mark_all_seen`. What is read is also seen."""
        request = ops.MarkAll(feed, wire_time(until), stamp(None))
        return await self._backend.call(ops.mark_all_read, request)

    async def mark_read(self, feed: str, marks: str | Sequence[str]) -> Counts:
        """Marks a group read by its `mark`, or several. Items that have joined it since are not."""
        return await self._backend.call(ops.mark_groups_read, ops.MarkGroups(feed, names(marks)))
