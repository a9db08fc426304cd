import pytest
from playwright.sync_api import expect

from tests.console.tab import HOSTILE

pytestmark = pytest.mark.slow


def test_a_flag_moves_by_keyboard_and_keeps_its_other_rules(tab, db):
    db.flags.set("player", 127, users=["u1"], description=HOSTILE, where={HOSTILE: [HOSTILE]})
    tab.open("flags")
    tab.role("textbox", "New flag").fill("player")
    tab.page.keyboard.press("Enter")
    expect(tab.main.locator("h1")).to_have_text("player")

    tab.role("textbox", "Note for your changes").fill(HOSTILE)
    tab.role("slider", "Share of users for player").press("ArrowRight")
    expect(tab.main.locator("output")).to_have_text("50%")
    assert db.flags.get("player").partitions == 127
    tab.page.keyboard.press("Tab")
    tab.page.keyboard.press("Enter")
    expect(tab.main.locator(".badge")).to_have_text("50% of users")
    flag = db.flags.get("player")
    assert (flag.partitions, list(flag.users), flag.description) == (128, ["u1"], HOSTILE)
    expect(tab.rows("History").first).to_contain_text(f"partitions 128{HOSTILE}")

    tab.role("button", "Turn off").click()
    expect(tab.rows("History")).to_have_count(3)
    assert db.flags.get("player").off


def test_a_feature_that_is_off_does_not_look_empty(tab, db):
    db.records.define("switched")
    tab.open("flags")
    off = tab.role("group", "records").get_by_role("button", name="off")
    tab.answer = "yes"
    try:
        off.click()
        expect(off).to_have_attribute("aria-pressed", "true")
        tab.expected.append("503")
        tab.open("records", collection="switched")
        expect(tab.page.get_by_role("alert")).to_contain_text("off")
        expect(tab.main.locator(".empty")).to_have_count(0)
        tab.open()
        expect(tab.main).to_contain_text("1 feature switched down")
    finally:
        db.features.switch("records", "on")
