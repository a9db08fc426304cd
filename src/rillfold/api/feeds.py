"""`db.feeds`."""

from collections.abc import Mapping, Sequence
from typing import Any

from rillfold import limits
from rillfold.api.arguments import Entries, entries, names, stamp, wire_time
from rillfold.api.backend import Backend
from rillfold.api.live import AsyncWatch
from rillfold.feeds.types import Control, ControlPage, Follow, FollowPage, Item, Page
from rillfold.operations import feeds as ops
from rillfold.operations import feeds_controls as controls
from rillfold.operations import social
from rillfold.operations.feeds import DEFAULT_PAGE
from rillfold.operations.feeds_controls import ControlRef, ControlRefs
from rillfold.operations.reactions import ReactionRef
from rillfold.social.types import GroupPage, RankedPage, Reaction
from rillfold.times import Time, from_us, now_us


class AsyncFeeds:
    """Feeds and follows. A `time` is an aware datetime, a date, RFC 3339 or epoch seconds."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def add(self, feed: str, id: str, data: Any = None, *, time: Time | None = None) -> None:
        """Adds an item with any JSON data, at `time` or now. An id that is there moves up."""
        await self.add_many([{"feed": feed, "id": id, "time": time, "data": data}])

    async def add_many(self, items: Entries) -> None:
        """Adds items, each of `feed`, `id` and optionally `time` and `data`."""
        batch = entries(ops.NewItem, items)
        for item in batch:
            item.time = stamp(item.time)
        await self._backend.call(ops.add_items, ops.NewItems(batch))

    async def remove(self, feed: str, id: str, *, time: Time | None = None) -> None:
        """Removes an item. With `time`, it stays if it is from after that."""
        await self.remove_many([(feed, id, time)])

    async def remove_many(self, items: Entries) -> None:
        """Removes items, each of `feed`, `id` and optionally `time`."""
        batch = entries(ops.ItemRef, items)
        untimed = [item for item in batch if item.time is None]
        found = await self.get_many((item.feed, item.id) for item in untimed)
        stamp_removals(batch, found)
        await self._backend.call(ops.remove_items, ops.ItemRefs(batch))

    async def edit(self, feed: str, id: str, data: Any, *, time: Time | None = None) -> None:
        """Replaces an item's data without moving it. `time` is the edit's: the latest wins."""
        await self.edit_many([{"feed": feed, "id": id, "data": data, "time": time}])

    async def edit_many(self, edits: Entries) -> None:
        """Applies edits, each a dict of `feed`, `id`, `data` and optionally `time`."""
        batch = entries(ops.Edit, edits)
        for edit in batch:
            edit.time = stamp(edit.time)
        await self._backend.call(ops.edit_items, ops.Edits(batch))

    async def get(self, feed: str, id: str) -> Item | None:
        """One of the feed's own items, or None."""
        return (await self.get_many([(feed, id)]))[0]

    async def get_many(self, items: Entries) -> list[Item | None]:
        """The item for each `feed` and `id`, or None."""
        batch = entries(ops.ItemRef, items)
        found: list[Item | None] = []
        for start in range(0, len(batch), limits.PAGE_ITEMS):
            request = ops.ItemRefs(batch[start : start + limits.PAGE_ITEMS])
            found += (await self._backend.call(ops.get_items, request)).items
        return found

    async def read(
        self,
        feed: str,
        limit: int = DEFAULT_PAGE,
        cursor: str | None = None,
        *,
        attach: Sequence[str] = (),
        reactions: Sequence[str] = (),
        viewer: str | None = None,
    ) -> Page:
        """The newest items of a feed and of those it follows.

        Pass a page's `next` as the cursor for older items, or its `newer` for newer ones.
        `attach` fills the page's `records`: "posts" with those that have the items' ids, and
        "users=author" with those whose id is the `author` in an item's data.
        `reactions`, such as "like", gives each item its count, and whether `viewer` is in it.
        """
        request = ops.FeedRequest(feed, limit, cursor, names(attach), names(reactions), viewer)
        return await self._backend.call(ops.read_feed, request)

    async def grouped(
        self,
        feed: str,
        limit: int = DEFAULT_PAGE,
        cursor: str | None = None,
        *,
        by: Sequence[str] = social.BY,
        window: str = social.WINDOW,
        timezone: str = social.TIMEZONE,
        actor: str = social.ACTOR,
        sample: int = social.SAMPLE,
        attach: Sequence[str] = (),
        reactions: Sequence[str] = (),
        viewer: str | None = None,
    ) -> GroupPage:
        """A feed in groups: the items of one `window` of time whose data agree on the fields `by`.

        A group counts its items and the distinct values of their field `actor`, and holds the
        latest `sample` of each. Days are those of `timezone`. The rest is as for `read`.
        """
        extras = names(attach), names(reactions), viewer
        request = social.GroupRequest(
            feed, limit, cursor, *extras, names(by), window, actor, sample, timezone
        )
        return await self._backend.call(social.read_grouped, request)

    async def ranked(
        self,
        feed: str,
        ranking: Mapping[str, Any],
        limit: int = DEFAULT_PAGE,
        cursor: str | None = None,
        *,
        attach: Sequence[str] = (),
        reactions: Sequence[str] = (),
        viewer: str | None = None,
    ) -> RankedPage:
        """A feed by score, for a ranking such as {"half_life": "1d", "reactions": {"like": 2}}.

        However scores move, paging shows each item once. The other arguments are as for `read`.
        """
        extras = names(attach), names(reactions), viewer
        request = social.RankRequest(feed, limit, cursor, *extras, ranking=ranking)
        return await self._backend.call(social.read_ranked, request)

    def watch(self, feed: str, *, counts: bool = False) -> AsyncWatch:
        """The adds, removes and edits of a feed and of those it follows, as they happen.

        Start watching first and read the feed second. Read it again at every `reload`.
        With `counts`, the unseen and unread counts come at the start and whenever they change.
        """
        return AsyncWatch(self._backend, feed, counts=counts)

    async def follow(
        self, feed: str, source: str, *, time: Time | None = None, history: bool | str = True
    ) -> None:
        """Makes `feed` show the items of `source`, unless one of them blocks the other.

        `history` says which earlier items show: all, none, or those of a while such as "7d".
        """
        await self.follow_many([(feed, source, time, history)])

    async def follow_many(self, follows: Entries) -> None:
        """Adds follows, each of `feed`, `source` and optionally `time` and `history`."""
        batch = entries(ops.NewLink, follows)
        for link in batch:
            link.time = stamp(link.time)
        await self._backend.call(ops.follow, ops.NewLinks(batch))

    async def unfollow(self, feed: str, source: str, *, time: Time | None = None) -> None:
        """Takes the items of `source` out of `feed`. With `time`, a later follow stays."""
        await self.unfollow_many([(feed, source, time)])

    async def unfollow_many(self, follows: Entries) -> None:
        """Ends follows, each of `feed`, `source` and optionally `time`."""
        batch = entries(ops.Link, follows)
        untimed = ops.Links([link for link in batch if link.time is None])
        found = (await self._backend.call(ops.get_follows, untimed)).follows
        stamp_removals(batch, found)
        await self._backend.call(ops.unfollow, ops.Links(batch))

    async def follows(self, feed: str, source: str) -> bool:
        """Whether `feed` follows `source`."""
        found = await self._backend.call(ops.get_follows, ops.Links([ops.Link(feed, source)]))
        return found.follows[0] is not None

    async def following(
        self, feed: str, limit: int = DEFAULT_PAGE, cursor: str | None = None
    ) -> FollowPage:
        """A page of the feeds that `feed` follows, by name."""
        return await self._backend.call(ops.list_following, ops.PageRequest(feed, limit, cursor))

    async def followers(
        self, feed: str, limit: int = DEFAULT_PAGE, cursor: str | None = None
    ) -> FollowPage:
        """A page of the feeds that follow `feed`, by name."""
        return await self._backend.call(ops.list_followers, ops.PageRequest(feed, limit, cursor))

    async def mute(
        self, feed: str, target: str, *, field: str | None = None, time: Time | None = None
    ) -> None:
        """Hides the feed `target` from `feed`, or else the items whose `field` is `target`."""
        await self._control(ControlRef("mute", feed, target, field, stamp(time)))

    async def unmute(
        self, feed: str, target: str, *, field: str | None = None, time: Time | None = None
    ) -> None:
        """Shows what `mute` hid, earlier items included."""
        await self._lift(ControlRef("mute", feed, target, field, wire_time(time)))

    async def block(self, feed: str, target: str, *, time: Time | None = None) -> None:
        """Ends the follows between two feeds, both ways, and ignores new ones until `unblock`."""
        await self._control(ControlRef("block", feed, target, None, stamp(time)))

    async def unblock(self, feed: str, target: str, *, time: Time | None = None) -> None:
        """Allows new follows. Those that the block ended do not come back."""
        await self._lift(ControlRef("block", feed, target, None, wire_time(time)))

    async def controls(
        self, feed: str, limit: int = DEFAULT_PAGE, cursor: str | None = None
    ) -> ControlPage:
        """A page of what `feed` has blocked and muted."""
        request = ops.PageRequest(feed, limit, cursor)
        return await self._backend.call(controls.list_controls, request)

    async def erase(self, *feeds: str, user: str | None = None, time: Time | None = None) -> None:
        """Erases feeds, with their follows, followers, controls and marks, and `user`'s reactions.

        Writes dated `time` or before are ignored from then on, so a replay brings nothing back.
        """
        request = controls.EraseRequest(controls.Erased(list(feeds), user, stamp(time)))
        await self._backend.call(controls.erase_feeds, request)

    async def _control(self, control: ControlRef) -> None:
        await self._backend.call(controls.add_controls, ControlRefs([control]))

    async def _lift(self, control: ControlRef) -> None:
        request = ControlRefs([control])
        found = await self._backend.call(controls.get_controls, request)
        stamp_removals(request.controls, found.controls)
        await self._backend.call(controls.remove_controls, request)


def stamp_removals(
    removals: Sequence[ops.ItemRef | ops.Link | ControlRef | ReactionRef],
    found: Sequence[Item | Follow | Control | Reaction | None],
) -> None:
    """Times each untimed removal no earlier than what was found, which may be in the future."""
    targets = iter(found)
    for removal in removals:
        if removal.time is None:
            now, target = from_us(now_us()), next(targets)
            removal.time = wire_time(max(now, target.time) if target else now)
        else:
            removal.time = wire_time(removal.time)
