import pytest
from playwright.sync_api import expect

from tests.console.tab import HOSTILE
from tests.support.server import Server

pytestmark = pytest.mark.slow

EMPTY = {
    "Feeds": "Open a feed by its name.",
    "Stats": "There are no metrics yet.",
    "Records": "There are no collections yet.",
    "Flags": "There are no flags yet.",
    "Health": "There are no streams yet.",
    "Overview": "Get started",
}


def test_an_empty_store_says_how_to_begin_and_its_examples_work(visit, tmp_path):
    with Server(tmp_path, store=":memory:") as server:
        tab = visit(server, viewport={"width": 360, "height": 740})
        tab.expected.append("net::ERR_")
        tab.open()
        examples = []
        for view, words in EMPTY.items():
            tab.role("link", view).press("Enter")
            expect(tab.main).to_contain_text(words)
            expect(tab.page).to_have_title(f"{view} · Rillfold")
            assert not tab.overflows(), view
            examples = tab.main.locator("pre").all_inner_texts() + examples

        names = {}
        exec("\n".join(examples), names)
        with names["db"] as db:
            db.stats.count("signups", tags={"plan": HOSTILE * 4})
            db.feeds.add("user:bo", HOSTILE * 4, {"long": "x" * 500})
        tab.page.reload()
        tab.role("link", "count").click()
        tab.choose("Split by", "plan")
        expect(tab.main.locator(".legend")).to_contain_text(HOSTILE)
        assert not tab.overflows()
        tab.open("feeds", feed="home:ann")
        expect(tab.main.locator(".feed strong")).to_have_text([HOSTILE * 4, "post:17"])
        assert not tab.overflows()
