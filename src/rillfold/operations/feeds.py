"""Feed operations."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from rillfold import checks, limits
from rillfold.concurrency import compute, require_loop
from rillfold.errors import TooLarge
from rillfold.feeds.types import Follow, FollowPage, Item, Page
from rillfold.operations.attaching import attached
from rillfold.operations.declaration import Accepted, Message, WireTime, operation
from rillfold.operations.store import Store
from rillfold.social.types import Records as Attached
from rillfold.times import EARLIEST_US, duration_us, now_us, to_us

DEFAULT_PAGE = 20


class ItemRef(Message):
    """An item. `time` is that of the write, and is ignored by a look-up."""

    feed: str
    id: str
    time: WireTime | None = None


class NewItem(ItemRef):
    data: Any = None


class Edit(ItemRef, kw_only=True):
    data: Any


class Link(Message):
    """`feed` shows the items of `source`."""

    feed: str
    source: str
    time: WireTime | None = None


class NewLink(Link):
    """`history` says which earlier items show: all, none, or those of a while such as `7d`."""

    history: bool | str = True


class NewItems(Message):
    items: list[NewItem]


class ItemRefs(Message):
    items: list[ItemRef]


class Edits(Message):
    items: list[Edit]


class Links(Message):
    links: list[Link]


class NewLinks(Message):
    links: list[NewLink]


class PageRequest(Message):
    feed: str
    limit: int = DEFAULT_PAGE
    cursor: str | None = None


class FeedRequest(PageRequest):
    attach: list[str] = field(default_factory=list)
    reactions: list[str] = field(default_factory=list)
    viewer: str | None = None


class FoundItems(Struct, frozen=True):
    """In the order asked for, with null for each that is not there."""

    items: list[Item | None]


class FoundFollows(Struct, frozen=True):
    """In the order asked for, with null for each that is not there."""

    follows: list[Follow | None]


@operation("POST", "/v1/feeds/items", body="items")
async def add_items(store: Store, request: NewItems) -> Accepted:
    """Add items to feeds. An id that is there moves, with its new data, if its time is later."""

    def check(item: NewItem) -> tuple[bytes, bytes, int, bytes | None]:
        feed, member, time_us = _item(item)
        data = None if item.data is None else _data(item.data)
        return feed, member, now_us() if time_us is None else time_us, data

    await store.feeds.add(await check_all(request.items, check))
    return Accepted(len(request.items))


@operation("POST", "/v1/feeds/items/remove", body="items")
async def remove_items(store: Store, request: ItemRefs) -> Accepted:
    """Remove items. With a time, only an item from that time or before is removed."""
    await store.feeds.remove(await check_all(request.items, _item))
    return Accepted(len(request.items))


@operation("POST", "/v1/feeds/items/edit", body="items")
async def edit_items(store: Store, request: Edits) -> Accepted:
    """Replace items' data without moving them. The edit with the latest time wins."""
    await store.feeds.edit(await check_all(request.items, lambda e: (*_item(e), _data(e.data))))
    return Accepted(len(request.items))


@operation("POST", "/v1/feeds/items/get", body="items", writes=False)
async def get_items(store: Store, request: ItemRefs) -> FoundItems:
    """Fetch items by feed and id."""
    if len(request.items) > limits.PAGE_ITEMS:
        raise TooLarge(f"One call fetches up to {limits.PAGE_ITEMS:,} items.")
    return FoundItems(await store.feeds.get(await check_all(request.items, lambda i: _item(i)[:2])))


@operation("GET", "/v1/feeds/items")
async def read_feed(store: Store, request: FeedRequest) -> Page:
    """Read a page of a feed: its own items and those of the feeds it follows, newest first.

    `attach=posts` adds the records with the items' ids, and `attach=users=author` those whose id
    is in the field `author` of an item's data. `reactions=like` gives each item its count of
    likes, and with `viewer` whether that user's is one of them.
    """
    feed, limit, cursor = check_page(request)
    page = await (await store.feeds.reader(feed)).page(limit, cursor)
    if not (request.attach or request.reactions):
        return page
    items, records = await decorate(store, page.items, request)
    return replace(page, items=items, records=records)


@operation("POST", "/v1/feeds/follows", body="links")
async def follow(store: Store, request: NewLinks) -> Accepted:
    """Make feeds show the items of other feeds. A follow that a block forbids is ignored."""

    def check(link: NewLink) -> tuple[bytes, bytes, int, int | None]:
        feed, source, time_us = _link(link)
        time_us = now_us() if time_us is None else time_us
        if link.history is True:
            return feed, source, time_us, None
        back_us = 0 if link.history is False else duration_us(link.history, "history")
        return feed, source, time_us, max(time_us - back_us, EARLIEST_US)

    await store.feeds.follow(await check_all(request.links, check))
    return Accepted(len(request.links))


@operation("POST", "/v1/feeds/follows/remove", body="links")
async def unfollow(store: Store, request: Links) -> Accepted:
    """End follows. With a time, only a follow from that time or before is ended."""
    await store.feeds.graph.unfollow(await check_all(request.links, _link))
    return Accepted(len(request.links))


@operation("POST", "/v1/feeds/follows/get", body="links", writes=False)
async def get_follows(store: Store, request: Links) -> FoundFollows:
    """Find out whether feeds follow others."""
    pairs = await check_all(request.links, lambda link: _link(link)[:2])
    return FoundFollows(await store.feeds.graph.get(pairs))


@operation("GET", "/v1/feeds/following")
async def list_following(store: Store, request: PageRequest) -> FollowPage:
    """List the feeds that a feed follows."""
    return await store.feeds.graph.page(*check_page(request), followers=False)


@operation("GET", "/v1/feeds/followers")
async def list_followers(store: Store, request: PageRequest) -> FollowPage:
    """List the feeds that follow a feed."""
    return await store.feeds.graph.page(*check_page(request), followers=True)


async def decorate(
    store: Store, items: list[Item], request: FeedRequest
) -> tuple[list[Item], Attached]:
    """The items with the reactions that were asked for, and the records to attach."""
    if len(request.reactions) > limits.RANKING_TERMS:
        raise TooLarge(f"A page takes up to {limits.RANKING_TERMS} kinds of reaction.")
    if kinds := [check_kind(kind) for kind in request.reactions]:
        viewer = None if request.viewer is None else checks.name(request.viewer, "viewer")
        subjects = [(item.id.encode(), kind) for item in items for kind in kinds]
        tallies = batched(await store.reactions.tallies(subjects, viewer), len(kinds), strict=True)
        items = [
            replace(item, reactions=dict(zip(request.reactions, own, strict=True)))
            for item, own in zip(items, tallies, strict=True)
        ]
    if not request.attach:
        return items, {}
    require_loop()
    return items, await attached(store, items, request.attach)


def check_kind(kind: object) -> bytes:
    """Any text, so that an emoji will do."""
    return checks.name(kind, "A reaction's kind")


async def check_all[Given, Checked](
    given: Sequence[Given], check: Callable[[Given], Checked], what: str = "items or follows"
) -> list[Checked]:
    checks.batch(given, what)
    return await compute(len(given), partial(checks.each, given, check))


def _item(item: ItemRef) -> tuple[bytes, bytes, int | None]:
    return checks.name(item.feed, "feed"), checks.name(item.id, "id"), check_time(item.time)


def _link(link: Link) -> tuple[bytes, bytes, int | None]:
    return checks.name(link.feed, "feed"), checks.name(link.source, "source"), check_time(link.time)


def check_time(time: WireTime | None) -> int | None:
    return None if time is None else to_us(time)


def _data(data: Any) -> bytes:
    return checks.as_json(data, "data", limits.ITEM_DATA_BYTES)


def check_page(request: PageRequest) -> tuple[bytes, int, str | None]:
    return checks.name(request.feed, "feed"), checks.page_size(request.limit), request.cursor
