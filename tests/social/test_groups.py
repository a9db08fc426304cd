import random
from collections import Counter
from datetime import datetime
from functools import partial

import pytest

from rillfold import Invalid, TooLarge, limits
from tests.support.paging import paged

DAY = 86400


def like(feed, actor, track, time):
    return feed, f"{actor}:{track}", time, {"verb": "like", "object": track, "actor": actor}


@pytest.mark.slow
def test_groups_account_for_what_was_there_before_the_follow(store, name):
    """Reported of another product, whose aggregated feed lost some of these."""
    likes = [("b" if n < 5 else "c", f"product:{n}", n) for n in range(1, 11)]
    store.feeds.add_many(like(name(actor), actor, *rest) for actor, *rest in likes)
    store.feeds.follow_many([(name("a"), name("b")), (name("a"), name("c"))])
    read = partial(store.feeds.grouped, name("a"), 1, by=["verb", "actor"], sample=10)
    groups = paged(read, "groups")
    assert [(group.key["actor"], group.count) for group in groups] == [("c", 6), ("b", 4)]
    products = [item.data["object"] for group in groups for item in group.items]
    assert products == [f"product:{n}" for n in range(10, 0, -1)]


def test_a_group_counts_distinct_actors_and_keeps_its_id_as_it_grows(db):
    db.feeds.add_many(like("f", f"u{n}", "t1", n) for n in range(12))
    [before] = db.feeds.grouped("f").groups
    db.feeds.add("f", "again", {"verb": "like", "object": "t1", "actor": "u0"}, time=50)
    db.feeds.add_many([like("f", "ann", "t1", 60), like("f", "bo", "t1", DAY)])
    tomorrow, group = db.feeds.grouped("f").groups
    assert (group.count, group.actor_count, group.actors) == (14, 13, ["ann", "u0", "u11"])
    assert group.id == before.id != tomorrow.id
    assert group.key == {"verb": "like", "object": "t1"}


def test_fields_are_paths_and_values_are_text(db):
    values = [{"on": {"id": 7}}, {"on": {"id": "7"}}, {"on.id": 7.0}, {"on": {"id": [7]}}, 3, None]
    db.feeds.add_many(("f", str(n), 9 - n, data) for n, data in enumerate(values))
    assert [group.count for group in db.feeds.grouped("f", by="on.id").groups] == [3, 1, 1, 1]


def test_weeks_start_on_monday(db):
    days = ["2026-01-04", "2026-01-05", "2026-01-11"]
    db.feeds.add_many(like("f", day, "t", day) for day in days)
    assert [group.count for group in db.feeds.grouped("f", window="1w").groups] == [2, 1]


@pytest.mark.parametrize(
    ("timezone", "window", "first", "hours"),
    [
        ("Asia/Kolkata", "1d", "2026-01-04T18:30Z", 24),
        ("Asia/Kolkata", "6h", "2026-01-05T00:30Z", 6),
        ("America/New_York", "1d", "2026-03-08T05:00Z", 23),
        ("America/New_York", "1d", "2026-11-01T04:00Z", 25),
        ("America/New_York", "1w", "2026-10-26T04:00Z", 169),
        ("Pacific/Kiritimati", "1w", "2026-01-04T10:00Z", 168),
        ("UTC", "7h", "2026-01-05T21:00Z", 3),
    ],
)
def test_windows_follow_the_clocks_of_a_time_zone(db, timezone, window, first, hours):
    start = datetime.fromisoformat(first).timestamp()
    stop = start + hours * 3600
    db.feeds.add_many(like("f", str(t), "t", t) for t in (start - 1, start, stop - 1, stop))
    for read in (db.feeds.grouped, db.notifications.read):
        groups = paged(partial(read, "f", 1, window=window, timezone=timezone), "groups")
        assert [group.count for group in groups] == [1, 2, 1]


def test_reactions_and_records_attach_to_the_samples(db):
    db.records.define("tracks")
    db.records.create("tracks", {"title": "One"}, id="t1")
    db.feeds.add_many(
        [like("f", "ann", "t1", 3), like("f", "bo", "t1", 2), like("f", "c", "t2", 1)]
    )
    db.reactions.add("bo:t1", "cy")
    page = db.feeds.grouped("f", attach="tracks=object", reactions="like")
    assert [[i.reactions["like"].count for i in g.items] for g in page.groups] == [[0, 1], [0]]
    assert page.records == {"tracks": {"t1": {"title": "One"}}}


@pytest.mark.parametrize("seed", range(4))
def test_oversized_windows_are_split_and_no_item_is_lost(db, monkeypatch, seed):
    monkeypatch.setattr(limits, "GROUP_ITEMS", 25)
    monkeypatch.setattr(limits, "OPEN_GROUPS", 4)
    rng = random.Random(seed)
    likes = [like("f", str(n), rng.randrange(8), rng.randrange(3) * DAY + n % 9) for n in range(99)]
    db.feeds.add_many(likes)
    groups = paged(partial(db.feeds.grouped, "f", seed + 1, sample=100), "groups")
    assert sorted(item.id for g in groups for item in g.items) == sorted(each[1] for each in likes)
    repeats = Counter(group.id for group in groups)
    assert max(repeats.values()) > 1
    assert all(group.partial for group in groups if repeats[group.id] > 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_writes_between_pages_neither_repeat_nor_lose_an_item(db, seed):
    rng = random.Random(seed)
    likes = [like("f", str(n), rng.randrange(9), rng.randrange(2 * DAY)) for n in range(60)]
    db.feeds.add_many(likes)
    kept, shown, cursor = {each[1] for each in likes}, [], None
    while True:
        page = db.feeds.grouped("f", 2, cursor, sample=100)
        shown += [item.id for group in page.groups for item in group.items]
        if not (cursor := page.next):
            break
        for id in (page.groups[-1].items[0].id, rng.choice(likes)[1]):
            db.feeds.remove("f", id)
            kept.discard(id)
        db.feeds.add_many([like("f", f"new{len(shown)}", rng.randrange(9), rng.randrange(2 * DAY))])
    assert len(shown) == len(set(shown))
    assert kept <= set(shown)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": "soon"}, Invalid, "window must be a length"),
        ({"by": list("abcdefghi")}, TooLarge, "up to 8 fields"),
        ({"window": "36h"}, Invalid, "whole days"),
        ({"timezone": "Europe/Berln"}, Invalid, "Europe/Berlin"),
        ({"timezone": None}, Invalid, "timezone must be a string"),
        ({"by": [3]}, Invalid, "field must be a string"),
        ({"sample": -1}, Invalid, "sample"),
        ({"cursor": "kwE"}, Invalid, "not a cursor"),
        ({"reactions": list(map(str, range(17)))}, TooLarge, "16 kinds"),
    ],
)
def test_a_bad_request_is_refused(db, options, error, message):
    with pytest.raises(error, match=message):
        db.feeds.grouped("f", **options)
