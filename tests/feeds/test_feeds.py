import random
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from rillfold import Invalid, Item, NotFound, TooLarge, limits
from tests.support.paging import all_ids, all_items


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


class Model:
    """Feeds, by replaying every write ever made."""

    def __init__(self):
        self.items, self.follows = {}, {}

    def write(self, feed, id, time, removed):
        self.items[feed, id] = max((time, removed), self.items.get((feed, id), (time, removed)))

    def link(self, feed, source, time, ended):
        self.follows[feed, source] = max((time, ended), self.follows.get((feed, source), (0, 0)))

    def read(self, feed):
        sources = {s for (f, s), (_, ended) in self.follows.items() if f == feed and not ended}
        live = {
            (time, id)
            for (holder, id), (time, removed) in self.items.items()
            if holder in {feed, *sources} and not removed
        }
        return [(id, at(time), {"at": time}) for time, id in sorted(live, reverse=True)]


@pytest.mark.parametrize("seed", range(2))
def test_random_writes_in_any_order_agree_with_the_model(feeds, name, seed):
    rng, model = random.Random(seed), Model()
    names = [name(n) for n in range(4)]
    for _ in range(100):
        feed, source = rng.choice(names), rng.choice(names)
        id, time = rng.choice("abcdefgé😀"), rng.randint(1, 6)
        match rng.choices(["add", "remove", "follow", "unfollow"], [6, 2, 2, 1])[0]:
            case "add":
                feeds.add(feed, id, {"at": time}, time=time)
                model.write(feed, id, time, False)
            case "remove":
                feeds.remove(feed, id, time=time)
                model.write(feed, id, time, True)
            case "follow":
                feeds.follow(feed, source, time=time)
                model.link(feed, source, time, False)
            case "unfollow":
                feeds.unfollow(feed, source, time=time)
                model.link(feed, source, time, True)
        items = all_items(feeds, feed, limit=rng.randint(2, 9))
        assert [(item.id, item.time, item.data) for item in items] == model.read(feed)


def test_paging_both_ways_through_items_that_share_a_time(feeds, name):
    ids = [f"{n:03}" for n in range(150)]
    feeds.add_many((name(n % 3), id, 1000 + n // 70) for n, id in enumerate(ids))
    feeds.add_many((name(3), id, 1000 + n // 70) for n, id in enumerate(ids) if n % 2)
    feeds.follow_many((name("home"), name(n)) for n in range(4))
    assert all_ids(feeds, name("home"), limit=7) == ids[::-1]

    page = feeds.read(name("home"), 149)
    page = feeds.read(name("home"), 7, page.next)
    upwards = []
    while page.items:
        upwards += [item.id for item in reversed(page.items)]
        page = feeds.read(name("home"), 7, page.newer)
    assert upwards == ids


def test_an_empty_page_has_a_cursor_for_what_comes_later(feeds, name):
    cursor = feeds.read(name("a")).newer
    feeds.add(name("a"), "1")
    page = feeds.read(name("a"), cursor=cursor)
    assert [item.id for item in page.items] == ["1"]
    assert feeds.read(name("a"), cursor=page.newer).newer == page.newer
    assert feeds.read(name("a"), cursor=page.next).items == []


def test_an_edit_keeps_the_place_and_outlasts_a_replayed_add(feeds, name):
    feed = name("a")
    feeds.add_many([(feed, "old", 1, {"text": "zzz"}), (feed, "new", 2)])
    feeds.edit(feed, "old", {"text": "mended"})
    feeds.edit(feed, "old", {"text": "stale"}, time=5)
    feeds.add(feed, "old", {"text": "zzz"}, time=1)
    assert feeds.read(feed).items == [
        Item(feed, "new", at(2), None),
        Item(feed, "old", at(1), {"text": "mended"}),
    ]


def test_an_edit_of_a_missing_item_refuses_the_batch(feeds, name):
    feeds.add(name("a"), "1", "before")
    edits = [{"feed": name("a"), "id": id, "data": "after"} for id in "12"]
    with pytest.raises(NotFound, match="no item '2'"):
        feeds.edit_many(edits)
    assert feeds.get(name("a"), "1").data == "before"


def test_adding_an_id_again_moves_it_with_its_new_data(feeds, name):
    feeds.add(name("a"), "1", "first", time=1)
    feeds.add(name("a"), "1", time=2)
    assert feeds.get_many([(name("a"), "1"), (name("a"), "2")]) == [
        Item(name("a"), "1", at(2), None),
        None,
    ]


def test_what_is_dated_in_the_future_can_be_removed(feeds, name):
    later = datetime.now(UTC) + timedelta(days=400)
    feeds.add(name("a"), "1", time=later)
    feeds.follow(name("b"), name("a"), time=later)
    feeds.remove(name("a"), "1")
    feeds.unfollow(name("b"), name("a"))
    assert feeds.get(name("a"), "1") is None
    assert not feeds.follows(name("b"), name("a"))


def test_calls_in_quick_succession_keep_their_order(feeds, name):
    for _ in range(10):
        feeds.add(name("a"), "1")
        assert all_ids(feeds, name("a")) == ["1"]
        feeds.remove(name("a"), "1")
        assert all_ids(feeds, name("a")) == []


def test_follows_reach_one_level_and_end_with_their_history(feeds, name):
    feeds.add_many([(name("b"), "b1"), (name("c"), "c1")])
    feeds.follow_many([(name("a"), name("b")), (name("b"), name("c"))])
    assert all_ids(feeds, name("a")) == ["b1"]
    feeds.unfollow(name("a"), name("b"))
    assert all_ids(feeds, name("a")) == []


def test_lists_of_followers_and_followed_are_paged(feeds, name):
    fans = [name(f"fan{n}") for n in range(7)]
    feeds.follow_many([(fan, name("star"), 5) for fan in fans * 2])
    feeds.unfollow(fans.pop(3), name("star"))
    first = feeds.followers(name("star"), limit=3)
    second = feeds.followers(name("star"), limit=3, cursor=first.next)
    assert [follow.feed for follow in first.follows + second.follows] == fans
    assert second.next is None
    [follow] = feeds.following(fans[0]).follows
    assert (follow.feed, follow.source, follow.time) == (fans[0], name("star"), at(5))


@pytest.mark.parametrize("text", ["a b&c=d?e#f/../%41+", "'; DROP TABLE sets; --", "\0\n", "ÿ😀"])
def test_any_text_is_a_name(feeds, name, text):
    data = {text: [text, 2**80, 0.1, None]}
    feeds.add(name(text), text, data, time=1)
    feeds.follow(name(f"{text}!"), name(text))
    assert feeds.read(name(f"{text}!")).items == [Item(name(text), text, at(1), data)]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("2026-01-31T12:00:00.000001+01:00", "2026-01-31T11:00:00.000001+00:00"),
        (date(2026, 1, 31), "2026-01-31T00:00:00+00:00"),
        (
            datetime(2250, 1, 1, 0, 0, 0, 1, timezone(timedelta(0))),
            "2250-01-01T00:00:00.000001+00:00",
        ),
        (1769860800.123456, "2026-01-31T12:00:00.123456+00:00"),
        (-1.5, "1969-12-31T23:59:58.500000+00:00"),
    ],
)
def test_times_are_exact(feeds, name, given, stored):
    feeds.add(name("a"), "1", time=given)
    assert feeds.get(name("a"), "1").time.isoformat() == stored


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("item", "error", "message"),
    [
        ({"id": 17}, Invalid, "id"),
        ({"id": ""}, Invalid, "id must be a string"),
        ({"id": "x" * 1025}, TooLarge, "longer than 1024"),
        ({"id": "\ud800"}, Invalid, "Unicode|surrogate"),
        ({"time": "yesterday"}, Invalid, "RFC 3339"),
        ({"time": datetime(2026, 1, 1)}, Invalid, "no time zone"),
        ({"time": 1769860800123}, Invalid, "not milliseconds"),
        ({"time": float("nan")}, Invalid, "RFC 3339|NaN"),
        ({"data": {"score": float("inf")}}, Invalid, "score.*NaN or infinity"),
        ({"data": object()}, Invalid, "JSON"),
        ({"data": "x" * limits.ITEM_DATA_BYTES}, TooLarge, "limit is"),
        ({"data": nested(limits.NESTING + 1)}, TooLarge, "nested"),
        ({"dtaa": 1}, Invalid, "dtaa"),
    ],
)
def test_one_bad_item_refuses_its_batch(feeds, name, item, error, message):
    with pytest.raises(error, match=message):
        feeds.add_many([(name("a"), "good"), {"feed": name("a"), "id": "bad", **item}])
    assert feeds.read(name("a")).items == []


@pytest.mark.parametrize(
    "page", [{"limit": 0}, {"limit": 1001}, {"cursor": "x"}, {"cursor": "kwE"}]
)
def test_a_bad_page_request_is_refused(feeds, page):
    with pytest.raises(Invalid, match=next(iter(page))):
        feeds.read("a", **page)


class TestFaultsReportedElsewhere:
    @pytest.mark.parametrize("order", [("add", "remove"), ("remove", "add")])
    def test_an_add_and_a_remove_at_one_time_leave_nothing(self, feeds, name, order):
        for call in order:
            getattr(feeds, call)(name("a"), "1", time=123)
        assert all_ids(feeds, name("a")) == []

    def test_two_actors_in_one_millisecond_make_two_items(self, feeds, name):
        feeds.add_many([(name(actor), f"follow:{actor}", 5.001) for actor in "ab"])
        assert [all_ids(feeds, name(actor)) for actor in "ab"] == [["follow:a"], ["follow:b"]]

    def test_long_ids_keep_their_digits(self, feeds, name):
        ids = ["107243889697683481", "107243889697683480"]
        feeds.add_many([(name("a"), id, 1) for id in ids])
        assert all_ids(feeds, name("a"), limit=1) == ids

    def test_a_follow_brings_every_earlier_item(self, feeds, name):
        feeds.add_many([(name("b" if n < 5 else "c"), f"like:{n}") for n in range(1, 11)])
        feeds.follow_many([(name("a"), name("b")), (name("a"), name("c"))])
        assert all_ids(feeds, name("a")) == [f"like:{n}" for n in range(10, 0, -1)]

    def test_undoing_a_boost_does_not_break_paging(self, feeds, name):
        feeds.follow_many([(name("home"), name("author")), (name("home"), name("booster"))])
        feeds.add(name("author"), "old", time=1)
        feeds.add(name("booster"), "old", time=5)
        feeds.add_many([(name("author"), f"p{n}", n) for n in (3, 4, 6, 7)])
        first = feeds.read(name("home"), 2)
        feeds.remove(name("booster"), "old")
        rest = feeds.read(name("home"), 9, first.next)
        assert [item.id for item in first.items + rest.items] == ["p7", "p6", "p4", "p3", "old"]

    def test_following_nobody_shows_nothing(self, feeds, name):
        feeds.add(name("other"), "1")
        assert feeds.read(name("loner")).items == []
