"""`db.reactions`."""

from collections.abc import Iterable
from itertools import batched

from rillfold import limits
from rillfold.api.arguments import Entries, entries, listed, stamp
from rillfold.api.backend import Backend
from rillfold.api.feeds import stamp_removals
from rillfold.feeds.types import Tally
from rillfold.operations import reactions as ops
from rillfold.operations.feeds import DEFAULT_PAGE
from rillfold.operations.reactions import LIKE
from rillfold.social.types import ReactionPage
from rillfold.times import Time


class AsyncReactions:
    """Likes and other reactions. An `item` is an id, so every feed that shows it shares them."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def add(
        self, item: str, user: str, kind: str = LIKE, *, time: Time | None = None
    ) -> None:
        """Has `user` react to an item. It counts once, however often it is repeated."""
        await self.add_many([(item, user, kind, time)])

    async def add_many(self, reactions: Entries) -> None:
        """Adds reactions, each of `item`, `user` and optionally `kind` and `time`."""
        batch = entries(ops.ReactionRef, reactions)
        for reaction in batch:
            reaction.time = stamp(reaction.time)
        await self._backend.call(ops.add_reactions, ops.ReactionRefs(batch))

    async def remove(
        self, item: str, user: str, kind: str = LIKE, *, time: Time | None = None
    ) -> None:
        """Takes a reaction back. With `time`, it stays if it is from after that."""
        await self.remove_many([(item, user, kind, time)])

    async def remove_many(self, reactions: Entries) -> None:
        """Removes reactions, each of `item`, `user` and optionally `kind` and `time`."""
        batch = entries(ops.ReactionRef, reactions)
        untimed = ops.ReactionRefs([reaction for reaction in batch if reaction.time is None])
        stamp_removals(batch, (await self._backend.call(ops.get_reactions, untimed)).reactions)
        await self._backend.call(ops.remove_reactions, ops.ReactionRefs(batch))

    async def tally(self, item: str, kind: str = LIKE, *, viewer: str | None = None) -> Tally:
        """How many users have reacted to an item, and whether `viewer` has."""
        return (await self.tally_many([item], kind, viewer=viewer))[0]

    async def tally_many(
        self, items: Iterable[str], kind: str = LIKE, *, viewer: str | None = None
    ) -> list[Tally]:
        """The tally of each item."""
        tallies: list[Tally] = []
        for part in batched(listed(items, "ids"), limits.PAGE_ITEMS, strict=False):
            request = ops.TallyRequest(list(part), kind, viewer)
            tallies += (await self._backend.call(ops.tally_reactions, request)).tallies
        return tallies

    async def by_user(
        self, user: str, limit: int = DEFAULT_PAGE, cursor: str | None = None, *, kind: str = LIKE
    ) -> ReactionPage:
        """A page of what a user has reacted to, the latest first."""
        request = ops.ByUser(user, kind=kind, limit=limit, cursor=cursor)
        return await self._backend.call(ops.list_reactions_by_user, request)

    async def to_item(
        self, item: str, limit: int = DEFAULT_PAGE, cursor: str | None = None, *, kind: str = LIKE
    ) -> ReactionPage:
        """A page of who has reacted to an item, the latest first."""
        request = ops.ToItem(item, kind=kind, limit=limit, cursor=cursor)
        return await self._backend.call(ops.list_reactions_to_item, request)
