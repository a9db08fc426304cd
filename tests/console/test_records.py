import pytest
from playwright.sync_api import expect

from tests.console.tab import HOSTILE

pytestmark = pytest.mark.slow

BIG = 2**63 + 1


def test_records_are_paged_searched_and_shown_exactly(tab, db):
    db.records.define("songs", search=["title"])
    db.records.create_many("songs", [{"id": f"s{n:02}", "fields": {"n": n}} for n in range(30)])
    db.records.create("songs", {"title": f"Harbour {HOSTILE}", HOSTILE: BIG}, id=HOSTILE)
    db.records.create("songs", {"title": "Dots"}, id=str(BIG))

    tab.open("records", collection="songs")
    rows = tab.rows("Records")
    expect(rows).to_have_count(25)
    expect(rows.first).to_contain_text(str(BIG))
    expect(tab.main.locator("th")).to_have_text(["Id", "title", HOSTILE, "n"])
    tab.role("link", "Next page").click()
    expect(rows).to_have_count(7)

    tab.role("searchbox", "Search").press_sequentially("harb")
    expect(rows).to_have_text([f"{HOSTILE}Harbour {HOSTILE}{BIG}"])
    rows.get_by_role("link").press("Enter")
    expect(tab.main.locator("h1")).to_have_text(HOSTILE)
    expect(tab.main.locator("pre")).to_contain_text(f": {BIG}")
    tab.page.go_back()
    expect(tab.role("searchbox", "Search")).to_have_value("harb")
    tab.role("searchbox", "Search").fill("absent")
    expect(tab.main).to_contain_text("No record matches.")

    tab.role("textbox", "Id").fill("..")
    tab.page.keyboard.press("Enter")
    expect(tab.main).to_contain_text("No record has this id.")


def test_a_pin_leads_back_to_its_view_and_never_off_the_console(tab, db):
    db.records.define("pinned")
    tab.open("records", collection="pinned")
    tab.answer = HOSTILE
    tab.role("button", "Pin").click()
    expect(tab.page.locator("#toasts")).to_contain_text("Pinned")
    db.records.create("console-pins", {"title": "Odd", "view": "javascript:alert(1)"})
    db.records.create("console-pins", {"title": {"toString": 1}, "view": None})

    tab.role("link", "Overview").click()
    assert tab.role("link", "Odd").get_attribute("href").startswith("#/")
    tab.role("button", "Unpin Odd").click()
    expect(tab.role("link", "Odd")).to_have_count(0)
    tab.role("link", HOSTILE).click()
    expect(tab.role("combobox", "Collection")).to_have_value("pinned")
