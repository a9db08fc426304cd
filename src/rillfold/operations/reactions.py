"""Reaction operations."""

from msgspec import Struct

from rillfold import checks, limits
from rillfold.errors import TooLarge
from rillfold.feeds.types import Tally
from rillfold.operations.declaration import Accepted, Message, WireTime, operation
from rillfold.operations.feeds import DEFAULT_PAGE, check_all, check_kind, check_time
from rillfold.operations.store import Store
from rillfold.social.tallies import Vote
from rillfold.social.types import Reaction, ReactionPage
from rillfold.times import from_us, now_us

LIKE = "like"


class ReactionRef(Message):
    """A user's reaction to the id `item`, in whichever feeds. `time` is that of the write."""

    item: str
    user: str
    kind: str = LIKE
    time: WireTime | None = None


class ReactionRefs(Message):
    reactions: list[ReactionRef]


class TallyRequest(Message):
    items: list[str]
    kind: str = LIKE
    viewer: str | None = None


class ListRequest(Message, kw_only=True):
    kind: str = LIKE
    limit: int = DEFAULT_PAGE
    cursor: str | None = None


class ByUser(ListRequest):
    user: str


class ToItem(ListRequest):
    item: str


class Tallies(Struct, frozen=True):
    """In the order asked for."""

    tallies: list[Tally]


class FoundReactions(Struct, frozen=True):
    """In the order asked for, with null for each that is not there."""

    reactions: list[Reaction | None]


@operation("POST", "/v1/reactions", body="reactions")
async def add_reactions(store: Store, request: ReactionRefs) -> Accepted:
    """React to items. A user counts once for each item and kind, however often this is sent."""
    votes = [
        Vote(i, k, u, now_us() if t is None else t, False) for i, k, u, t in await _check(request)
    ]
    await store.reactions.write(votes)
    return Accepted(len(votes))


@operation("POST", "/v1/reactions/remove", body="reactions")
async def remove_reactions(store: Store, request: ReactionRefs) -> Accepted:
    """Take reactions back. With a time, only one from that time or before is removed."""
    checked = await _check(request)
    found = iter(await store.reactions.times([each[:3] for each in checked if each[3] is None]))
    votes = [
        Vote(item, kind, user, max(now_us(), next(found) or 0) if t is None else t, True)
        for item, kind, user, t in checked
    ]
    await store.reactions.write(votes)
    return Accepted(len(votes))


@operation("POST", "/v1/reactions/get", body="reactions", writes=False)
async def get_reactions(store: Store, request: ReactionRefs) -> FoundReactions:
    """Find out whether users have reacted to items, and when."""
    times = await store.reactions.times([each[:3] for each in await _check(request)])
    return FoundReactions(
        [
            None if time_us is None else Reaction(ref.item, ref.user, ref.kind, from_us(time_us))
            for ref, time_us in zip(request.reactions, times, strict=True)
        ]
    )


@operation("POST", "/v1/reactions/tallies", body="items", writes=False)
async def tally_reactions(store: Store, request: TallyRequest) -> Tallies:
    """Count the reactions to items, and find out which of them `viewer` has reacted to."""
    if len(request.items) > limits.PAGE_ITEMS:
        raise TooLarge(f"One call counts the reactions to up to {limits.PAGE_ITEMS:,} items.")
    kind = check_kind(request.kind)
    viewer = None if request.viewer is None else checks.name(request.viewer, "viewer")
    subjects = [(checks.name(item, "item"), kind) for item in request.items]
    return Tallies(await store.reactions.tallies(subjects, viewer))


@operation("GET", "/v1/reactions/by-user")
async def list_reactions_by_user(store: Store, request: ByUser) -> ReactionPage:
    """List what a user has reacted to, the latest first."""
    return await store.reactions.page("user", checks.name(request.user, "user"), *_page(request))


@operation("GET", "/v1/reactions/to-item")
async def list_reactions_to_item(store: Store, request: ToItem) -> ReactionPage:
    """List who has reacted to an item, the latest first."""
    return await store.reactions.page("item", checks.name(request.item, "item"), *_page(request))


async def _check(request: ReactionRefs) -> list[tuple[bytes, bytes, bytes, int | None]]:
    def check(ref: ReactionRef) -> tuple[bytes, bytes, bytes, int | None]:
        item, user = checks.name(ref.item, "item"), checks.name(ref.user, "user")
        return item, check_kind(ref.kind), user, check_time(ref.time)

    return await check_all(request.reactions, check, "reactions")


def _page(request: ListRequest) -> tuple[bytes, int, str | None]:
    return check_kind(request.kind), checks.page_size(request.limit), request.cursor
