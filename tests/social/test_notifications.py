import asyncio

import pytest

import rillfold
from rillfold import Invalid, Unreadable, limits
from rillfold.operations import social as ops
from rillfold.social import marks

LIKE = {"verb": "like", "object": "t1"}


def badge(counts):
    return counts.unseen, counts.unread


def next_counts(updates):
    while (update := updates.next(timeout_s=30)).kind != "counts":
        pass
    return badge(update.counts)


@pytest.mark.slow
def test_marking_tells_the_caller_and_the_subscriber(store, name):
    """Reported of another product, whose badges went stale after marking."""
    store.feeds.add_many((name("n"), str(n)) for n in range(3))
    with store.feeds.watch(name("n"), counts=True) as updates:
        assert next_counts(updates) == (3, 3)
        assert badge(store.notifications.mark_all_seen(name("n"))) == (0, 3)
        assert next_counts(updates) == (0, 3)
        store.feeds.add(name("n"), "new")
        assert next_counts(updates) == (1, 4)
        group = store.notifications.read(name("n")).groups[0]
        assert badge(store.notifications.mark_read(name("n"), group.mark)) == (0, 3)
        assert next_counts(updates) == (0, 3)


@pytest.mark.slow
async def test_a_subscriber_in_another_process_is_told_and_a_plain_one_is_not(adb, tmp_path):
    await adb.feeds.add("n", "1")
    async with (
        rillfold.open_async(tmp_path / "store") as other,
        other.feeds.watch("n") as plain,
        other.feeds.watch("n", counts=True) as counting,
    ):
        assert badge((await counting.next(30)).counts) == (1, 1)
        await adb.notifications.mark_all_read("n")
        assert badge((await counting.next(30)).counts) == (0, 0)
        await adb.feeds.add("n", "2")
        assert (await plain.next(30)).kind == "add"


def test_an_item_that_arrives_late_is_not_seen(db):
    db.feeds.add_many([("n", "old", 10, LIKE), ("n", "new", 30, LIKE)])
    db.notifications.mark_all_read("n")
    assert db.notifications.read("n", only="unseen").groups == []
    db.feeds.add_many([("n", "late", 20, LIKE), ("n", "same time", 30, LIKE)])
    page = db.notifications.read("n", only="unseen")
    assert [(group.count, group.seen, group.read) for group in page.groups] == [(4, False, False)]
    assert badge(page.counts) == (2, 2)


def test_reading_a_group_leaves_out_what_joined_it_since(db):
    db.feeds.add("n", "1", LIKE, time=1)
    [group] = db.notifications.read("n").groups
    db.feeds.add("n", "2", LIKE, time=2)
    assert badge(db.notifications.mark_read("n", group.mark)) == (1, 1)


@pytest.mark.parametrize(("items", "more"), [(100, False), (101, True), (150, True)])
def test_a_badge_counts_a_hundred_and_then_says_more(db, items, more):
    db.feeds.add_many(("n", str(n), n, LIKE) for n in range(items))
    page = db.notifications.read("n")
    assert (*badge(page.counts), page.counts.more, page.counts.more_unread) == (
        100,
        100,
        more,
        more,
    )
    counts = db.notifications.mark_read("n", page.groups[0].mark)
    assert (*badge(counts), counts.more, counts.more_unread) == (0, 0, False, False)


def test_beyond_the_marks_that_are_kept_everything_is_marked(db, monkeypatch):
    monkeypatch.setattr(limits, "MARKED_ITEMS", 5)
    db.feeds.add_many(("n", str(n), 10 * n) for n in range(20))
    assert badge(db.notifications.mark_all_seen("n")) == (0, 20)
    db.feeds.add_many([("n", "late", 155), ("n", "ancient", 5)])
    [group] = db.notifications.read("n", only="unseen").groups
    assert group.items[0].id == "late"


def test_marks_of_items_that_have_gone_do_not_push_an_unread_one_out(db, monkeypatch):
    monkeypatch.setattr(limits, "MARKED_ITEMS", 5)
    db.feeds.add("n", "unread", time=1)
    db.feeds.add("n", "muted", {"tag": "ad"}, time=2)
    db.notifications.mark_read("n", db.notifications.read("n").groups[0].mark)
    db.feeds.mute("n", "ad", field="tag")
    for time in range(10, 20):
        db.feeds.add("n", "moves", time=time)
        db.notifications.mark_read("n", db.notifications.read("n").groups[0].mark)
    db.feeds.unmute("n", "ad", field="tag")
    [group] = db.notifications.read("n", only="unread").groups
    assert group.items[0].id == "unread"


def test_marking_items_dated_in_the_future_does_not_cover_what_comes_until_then(db, monkeypatch):
    monkeypatch.setattr(limits, "MARKED_ITEMS", 5)
    db.feeds.add_many(("n", str(n), 4e9 + n) for n in range(9))
    db.notifications.mark_all_read("n")
    db.feeds.remove_many(("n", str(n)) for n in range(9))
    db.feeds.add("n", "new")
    assert badge(db.notifications.counts("n")) == (1, 1)


def test_a_large_group_stays_read_when_some_of_it_is_removed(db):
    db.feeds.add_many(("n", str(n), n, LIKE) for n in range(150))
    db.notifications.mark_read("n", db.notifications.read("n").groups[0].mark)
    db.feeds.remove_many(("n", str(n)) for n in range(140, 150))
    page = db.notifications.read("n")
    assert (page.groups[0].read, *badge(page.counts)) == (True, 0, 0)


async def test_a_retried_mark_does_not_take_what_came_between_the_attempts(adb):
    request = ops.MarkAll("n", time=100)
    await adb.feeds.add("n", "1")
    assert (await adb.backend.call(ops.mark_all_seen, request)).unseen == 0
    await adb.feeds.add("n", "2")
    assert (await adb.backend.call(ops.mark_all_seen, request)).unseen == 1


async def test_marks_made_at_once_all_hold_and_are_merged_into_one_cell(adb):
    await adb.feeds.add_many(("n", str(n)) for n in range(12))
    groups = (await adb.notifications.read("n")).groups
    await asyncio.gather(*(adb.notifications.mark_read("n", group.mark) for group in groups[1:]))
    assert badge(await adb.notifications.counts("n")) == (1, 1)
    await adb.notifications.mark_all_seen("n")
    assert len((await marks.read(adb.backend.store.engine.rows, b"n")).columns) == 1


async def test_marks_of_a_newer_release_are_refused(adb):
    await adb.backend.store.engine.rows.write(marks.SPACE, [(b"n", b"", marks.FORMAT + 1, b"?", 0)])
    with pytest.raises(Unreadable, match="newer release"):
        await adb.notifications.counts("n")


@pytest.mark.parametrize("mark", ["", "nonsense", "xAEA", "xAz_______________8", 7])
def test_a_bad_mark_is_refused(db, mark):
    with pytest.raises(Invalid, match="not the `mark`"):
        db.notifications.mark_read("n", [mark])


def test_a_bad_filter_is_refused(db):
    with pytest.raises(Invalid, match="unseen or unread"):
        db.notifications.read("n", only="new")
