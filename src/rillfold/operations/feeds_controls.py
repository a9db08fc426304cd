"""Mutes, blocks and erasure."""

from typing import Literal

from msgspec import Struct, field

from rillfold import checks, limits
from rillfold.errors import Invalid
from rillfold.feeds.controls import Change
from rillfold.feeds.erasures import Erasure
from rillfold.feeds.types import Control, ControlPage
from rillfold.operations.declaration import Accepted, Done, Message, WireTime, operation
from rillfold.operations.feeds import PageRequest, check_all, check_page, check_time
from rillfold.operations.store import Store
from rillfold.times import SECOND, now_us, spell


class ControlRef(Message):
    """`feed` mutes or blocks the feed `target`, or mutes the items whose `field` is `target`."""

    kind: Literal["mute", "block"]
    feed: str
    target: str
    field: str | None = None
    time: WireTime | None = None


class ControlRefs(Message):
    controls: list[ControlRef]


class FoundControls(Struct, frozen=True):
    """In the order asked for, with null for each that is not there."""

    controls: list[Control | None]


class Erased(Message):
    """The feeds to erase, and the user whose reactions go with them."""

    feeds: list[str] = field(default_factory=list)
    user: str | None = None
    time: WireTime | None = None


class EraseRequest(Message):
    erased: Erased


@operation("POST", "/v1/feeds/controls", body="controls")
async def add_controls(store: Store, request: ControlRefs) -> Accepted:
    """Mute or block. A block also ends the follows between its two feeds, and forbids new ones."""
    await store.feeds.control(await _changes(request))
    return Accepted(len(request.controls))


@operation("POST", "/v1/feeds/controls/remove", body="controls")
async def remove_controls(store: Store, request: ControlRefs) -> Accepted:
    """Unmute or unblock. With a time, only a control from that time or before is lifted."""
    changes = await _changes(request)
    times = await store.feeds.controls.times(changes)
    await store.feeds.controls.lift(
        [
            change._replace(time_us=max(change.time_us, found or 0)) if ref.time is None else change
            for ref, change, found in zip(request.controls, changes, times, strict=True)
        ]
    )
    return Accepted(len(changes))


@operation("POST", "/v1/feeds/controls/get", body="controls", writes=False)
async def get_controls(store: Store, request: ControlRefs) -> FoundControls:
    """Find out whether mutes and blocks stand."""
    return FoundControls(await store.feeds.controls.get(await _changes(request)))


@operation("GET", "/v1/feeds/controls")
async def list_controls(store: Store, request: PageRequest) -> ControlPage:
    """List what a feed has blocked and muted."""
    return await store.feeds.controls.page(*check_page(request))


@operation("POST", "/v1/feeds/erase", body="erased")
async def erase_feeds(store: Store, request: EraseRequest) -> Done:
    """Erase feeds, with their follows, followers, controls and marks, and a user's reactions.

    Writes dated `time` or before are ignored from then on, so a replay brings nothing back.
    """
    erased = request.erased
    feeds = await check_all(erased.feeds, lambda feed: checks.name(feed, "feed"), "feeds")
    user = None if erased.user is None else checks.name(erased.user, "user")
    if not (feeds or user):
        raise Invalid("Name the feeds to erase, the user whose reactions to erase, or both.")
    time_us = check_time(erased.time)
    erasure = Erasure(now_us() if time_us is None else time_us)
    if erasure.time_us > now_us() + limits.ERASURE_AHEAD_S * SECOND:
        raise Invalid(
            f"An erasure dated {spell(erasure.time_us)} would drop every write until then."
        )
    for feed in feeds:
        await store.feeds.erase(feed, erasure)
        await store.notifications.erase(feed)
    if user:
        await store.reactions.erase(user, erasure)
    return Done()


async def _changes(request: ControlRefs) -> list[Change]:
    def check(ref: ControlRef) -> Change:
        feed, target = checks.name(ref.feed, "feed"), checks.name(ref.target, "target")
        if ref.kind == "block" and ref.field is not None:
            raise Invalid("A block is of a feed. To hide items by a field, mute them.")
        if ref.field is None and feed == target:
            raise Invalid(f"The feed {ref.feed!r:.60} cannot {ref.kind} itself.")
        field = b"" if ref.field is None else checks.name(ref.field, "field")
        time_us = check_time(ref.time)
        return Change(feed, ref.kind, field, target, now_us() if time_us is None else time_us)

    return await check_all(request.controls, check, "mutes or blocks")
