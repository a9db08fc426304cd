import time

import pytest
from playwright.sync_api import expect

from tests.console.tab import HOSTILE

pytestmark = pytest.mark.slow

BIG = 2**53 + 1


def act(db, feed, actor, object, verb="liked", **more):
    data = {"actor": actor, "verb": verb, "object": object}
    db.feeds.add(feed, f"{actor}:{verb}:{object}", data, **more)


def test_a_feed_is_live_and_pages(tab, db):
    feed, source = f"home {HOSTILE}", f"user {HOSTILE}"
    tab.open("feeds")
    tab.role("textbox", "Feed").fill(feed)
    tab.page.keyboard.press("Enter")
    expect(tab.main).to_contain_text("This feed is empty.")
    expect(tab.main.locator(".live")).to_contain_text("Live")

    rows = tab.main.locator(".feed li")
    tab.main.locator(".empty strong").select_text()  # This holds off polling, but not events.
    db.feeds.follow(feed, source)
    db.feeds.add(source, HOSTILE, {HOSTILE: HOSTILE, "big": BIG})
    expect(rows.locator(".fields > span")).to_have_text([f"{HOSTILE} {HOSTILE}", f"big {BIG}"])
    db.feeds.edit(source, HOSTILE, [BIG])
    expect(rows.locator(".fields")).to_have_text(f"[{BIG}]")
    db.feeds.remove(source, HOSTILE)
    expect(rows).to_have_count(0)

    db.feeds.add_many([{"feed": source, "id": str(BIG + n), "time": n} for n in range(25)])
    expect(rows).to_have_count(20)
    tab.role("link", "Next page").click()
    oldest = [str(BIG + n) for n in (4, 3, 2, 1, 0)]
    expect(rows.locator("strong")).to_have_text(oldest)
    tab.page.reload()
    expect(rows.locator("strong")).to_have_text(oldest)
    tab.page.go_back()
    expect(rows).to_have_count(20)


def test_a_like_keeps_the_focus_and_moves_the_ranking(tab, db):
    db.feeds.add("ranks", f"old {HOSTILE}", time=time.time() - 60)
    db.feeds.add("ranks", "new")
    tab.open("feeds", feed="ranks", kind="ranked", viewer=HOSTILE)
    titles = tab.main.locator(".feed strong")
    expect(titles).to_have_text(["new", f"old {HOSTILE}"])
    tab.role("button", "like: 0").last.press("Enter")
    expect(titles).to_have_text([f"old {HOSTILE}", "new"])
    expect(tab.role("button", "like: 1")).to_have_attribute("aria-pressed", "true")
    assert [like.item for like in db.reactions.by_user(HOSTILE).reactions] == [f"old {HOSTILE}"]
    tab.page.keyboard.press("Enter")
    expect(tab.role("button", "like: 0")).to_have_count(2)

    tab.expected.append("400")
    tab.role("textbox", "Ranking").fill('{"half_life": "soon"}')
    tab.role("button", "Apply").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("half_life")


def test_groups_and_notifications(tab, db):
    for moment, actor in enumerate(["a", "b", "c", HOSTILE]):
        act(db, "inbox", actor, HOSTILE, time=moment)
    act(db, "inbox", "e", "you", "followed", time=9)
    tab.open("feeds", feed="inbox")
    tab.role("link", "Grouped").click()
    sentences = ["e followed you", f"{HOSTILE}, c and 2 others liked {HOSTILE}"]
    expect(tab.main.locator(".feed p")).to_have_text(sentences)

    tab.role("link", "Notifications").click()
    counts = tab.main.locator(".counts > span")
    expect(counts).to_have_text(["5 unseen", "5 unread"])
    tab.role("button", "Mark all seen").click()
    expect(counts).to_have_text(["0 unseen", "5 unread"])
    tab.role("button", "Mark read").last.click()
    expect(counts).to_have_text(["0 unseen", "1 unread"])
    act(db, "inbox", "f", "that")
    expect(counts).to_have_text(["1 unseen", "2 unread"])
    tab.choose("Show", "unseen")
    expect(tab.main.locator(".feed p")).to_have_text(["f liked that"])
    db.notifications.mark_all_read("inbox")
    expect(tab.main).to_contain_text("Nothing is unseen.")


def test_groups_of_items_that_lack_the_fields_show_what_they_have(tab, db):
    db.feeds.add("plain", "post:17", {"title": "Hello"}, time="2026-01-01T12:00Z")
    for actor, hour in [("ann", 14), ("bo", 16)]:
        db.feeds.add(
            "plain", actor, {"actor": actor, "object": "t1"}, time=f"2026-01-01T{hour}:00Z"
        )
    tab.open("feeds", feed="plain", kind="grouped", timezone="Asia/Tokyo")
    expect(tab.main.locator(".feed p")).to_have_text(["bo t1", "ann t1", "post:17"])
    expect(tab.main.locator(".feed .fields")).to_have_text("title Hello")


def test_a_paused_feed_holds_still(tab, db):
    db.feeds.add("busy", "first")
    tab.open("feeds", feed="busy")
    expect(tab.main.locator(".live")).to_contain_text("Live")
    tab.role("button", "Pause").click()
    db.feeds.add("busy", "second")
    tab.page.wait_for_timeout(500)
    expect(tab.main.locator(".feed strong")).to_have_text(["first"])
    tab.role("button", "Resume").click()
    expect(tab.main.locator(".feed strong")).to_have_text(["second", "first"])
