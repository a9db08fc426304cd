"""Grouped, ranked and notification feeds."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec import field
from msgspec.structs import replace

from rillfold import checks, limits
from rillfold.concurrency import require_loop
from rillfold.errors import Invalid, TooLarge
from rillfold.feeds.types import Counts
from rillfold.operations.declaration import Message, WireTime, operation
from rillfold.operations.feeds import FeedRequest, check_kind, check_page, check_time, decorate
from rillfold.operations.store import Store
from rillfold.social.groups import Grouping, read_groups
from rillfold.social.ranking import Ranker
from rillfold.social.types import (
    Group,
    GroupPage,
    NotificationPage,
    RankedPage,
    Ranking,
    Records,
    StatWeight,
)
from rillfold.stats.calendar import Calendar
from rillfold.stats.types import Query
from rillfold.times import DAY, duration_us, now_us, zone

BY, WINDOW, ACTOR, SAMPLE, TIMEZONE = ("verb", "object"), "1d", "actor", 3, "UTC"
"""How items are grouped, unless a request says otherwise."""


class GroupRequest(FeedRequest):
    by: list[str] = field(default_factory=list)
    window: str = WINDOW
    actor: str = ACTOR
    sample: int = SAMPLE
    timezone: str = TIMEZONE


class NotificationRequest(GroupRequest):
    only: Literal["unseen", "unread"] | None = None


class RankRequest(FeedRequest, kw_only=True):
    ranking: Any


class OfFeed(Message):
    feed: str


class MarkAll(OfFeed):
    until: WireTime | None = None
    time: WireTime | None = None


class MarkGroups(OfFeed):
    marks: list[str]


@operation("GET", "/v1/feeds/groups")
async def read_grouped(store: Store, request: GroupRequest) -> GroupPage:
    """Read a feed in groups: the items of one `window` of time that agree on the fields `by`.

    The default is by `verb` and `object`, for each day in `timezone`. A group counts its items and
    the distinct values of their field `actor`, and holds the latest `sample` of each.
    """
    (feed, limit, cursor), grouping = check_page(request), _grouping(request)
    reader = await store.feeds.reader(feed)
    found, following = await read_groups(reader, grouping, limit, cursor)
    groups, records = await _decorate(store, [g.describe(Group, grouping) for g in found], request)
    return GroupPage(groups, following, reader.missing, records)


@operation("POST", "/v1/feeds/ranked", body="ranking", body_schema=Ranking, writes=False)
async def read_ranked(store: Store, request: RankRequest) -> RankedPage:
    """Read a feed in the order of a ranking. However scores move, paging shows each item once."""
    feed, limit, cursor = check_page(request)
    ranker = Ranker(_ranking(request.ranking), store.reactions, partial(_read_stat, store))
    page = await ranker.page(await store.feeds.reader(feed), limit, cursor)
    items, records = await decorate(store, page.items, request)
    return replace(page, items=items, records=records)


@operation("GET", "/v1/notifications")
async def read_notifications(store: Store, request: NotificationRequest) -> NotificationPage:
    """Read a feed in groups, each with whether it is seen and read. This marks nothing."""
    (feed, limit, cursor), grouping = check_page(request), _grouping(request)
    if request.only not in (None, "unseen", "unread"):
        raise Invalid(f"only must be unseen or unread, not {request.only!r:.60}.")
    page = await store.notifications.page(feed, grouping, request.only, limit, cursor)
    groups, records = await _decorate(store, page.groups, request)
    return replace(page, groups=groups, records=records)


@operation("GET", "/v1/notifications/counts")
async def count_notifications(store: Store, request: OfFeed) -> Counts:
    """Count the unseen and the unread among a feed's newest 100 items."""
    return await store.notifications.counts(checks.name(request.feed, "feed"))


@operation("POST", "/v1/notifications/seen")
async def mark_all_seen(store: Store, request: MarkAll) -> Counts:
    """Mark the items that a feed has now as seen, or only those dated up to `until`.

    `time` is that of the call. A repeat with the same one marks nothing that has come since.
    """
    return await _mark_all(store, request, read=False)


@operation("POST", "/v1/notifications/read")
async def mark_all_read(store: Store, request: MarkAll) -> Counts:
    """Mark the items that a feed has now as read and seen. `until` and `time` are as for seen."""
    return await _mark_all(store, request, read=True)


@operation("POST", "/v1/notifications/groups/read", body="marks")
async def mark_groups_read(store: Store, request: MarkGroups) -> Counts:
    """Mark groups as read and seen, each by its `mark`. Items that have joined since are not."""
    if len(request.marks) > limits.PAGE_ITEMS:
        raise TooLarge(f"One call marks up to {limits.PAGE_ITEMS:,} groups.")
    return await store.notifications.mark_read(checks.name(request.feed, "feed"), request.marks)


async def _mark_all(store: Store, request: MarkAll, *, read: bool) -> Counts:
    feed, time_us = checks.name(request.feed, "feed"), check_time(request.time)
    return await store.notifications.mark_all(
        feed, now_us() if time_us is None else time_us, check_time(request.until), read=read
    )


async def _decorate[Shape: Group](
    store: Store, groups: list[Shape], request: FeedRequest
) -> tuple[list[Shape], Records]:
    if not (request.attach or request.reactions):
        return groups, {}
    items, records = await decorate(store, [i for group in groups for i in group.items], request)
    rest = iter(items)
    return [replace(g, items=list(islice(rest, len(g.items)))) for g in groups], records


def _grouping(request: GroupRequest) -> Grouping:
    by, sample = request.by or list(BY), request.sample
    if len(by) > limits.GROUP_FIELDS:
        raise TooLarge(f"Items are grouped by up to {limits.GROUP_FIELDS} fields.")
    if type(sample) is not int or not 0 <= sample <= limits.GROUP_SAMPLE:
        raise Invalid(f"sample must be from 0 to {limits.GROUP_SAMPLE}, not {sample!r:.60}.")
    for name in (*by, request.actor):
        checks.name(name, "A field")
    window_us = duration_us(request.window, "window")
    if window_us > DAY and window_us % DAY:
        raise Invalid(f"A window of over a day must be whole days, not {request.window!r}.")
    checks.name(request.timezone, "timezone")
    return Grouping(by, window_us, request.actor, sample, Calendar(zone(request.timezone)))


def _ranking(given: Any) -> Ranking:
    try:
        ranking = msgspec.json.decode(checks.encode(given, "The ranking"), type=Ranking)
    except msgspec.ValidationError as error:
        raise Invalid(f"The ranking is not valid: {str(error).replace('`$.', '`')}.") from None
    if len(ranking.reactions) + len(ranking.fields) + len(ranking.stats) > limits.RANKING_TERMS:
        raise TooLarge(f"A ranking takes up to {limits.RANKING_TERMS} reactions, fields and stats.")
    for kind in ranking.reactions:
        check_kind(kind)
    return ranking


async def _read_stat(
    store: Store, stat: StatWeight, tags: Sequence[str]
) -> dict[str | None, float]:
    require_loop()
    # With no tags it is still asked, so that a misspelt metric is an error on an empty feed too.
    query = Query(last=stat.last, by=[stat.by], where={stat.by: list(tags) or [""]})
    answer = await store.streams.query(stat.stream, stat.metric, query, sketches=False)
    if any(isinstance(row.value, dict | list) for row in answer.rows):
        raise Invalid(f"The metric {stat.metric!r} cannot rank items, since it is not one number.")
    return {row.tags[stat.by]: row.value for row in answer.rows}
