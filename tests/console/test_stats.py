import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.tab import HOSTILE

pytestmark = pytest.mark.slow

BIG = 2**53 + 1
NUMERIC = ["sum", "mean", "min", "max", "variance", "quantiles"]


@pytest.fixture(scope="module", autouse=True)
def shop(db):
    """Three days in Berlin, of which the second has 25 hours. A sale every five minutes."""
    metrics = {name: {"aggregate": name, "field": "price", "by": ["tag"]} for name in NUMERIC}
    metrics |= {name: {"aggregate": name, "field": "tag"} for name in ("first", "last", "top")}
    metrics["count"] = {"aggregate": "count", "by": ["tag"]}
    metrics["unique"] = {"aggregate": "unique", "field": "price"}
    metrics["big"] = {"aggregate": "max", "field": "big"}
    db.streams.define("shop", {"time": "at", "timezone": "Europe/Berlin", "metrics": metrics})
    start = datetime(2025, 10, 24, 22, tzinfo=UTC)
    events = [
        {"at": start + timedelta(minutes=5 * n), "price": n, "tag": "plain" if n % 4 else HOSTILE}
        for n in range(73 * 12)
    ]
    events[0]["big"] = BIG
    db.streams.send("shop", events, wait=True)


def test_days_are_the_streams_own_and_every_choice_is_in_the_url(tab):
    tab.open("stats", stream="shop", metric="count")
    rows = tab.rows("Values")
    expect(rows).to_have_count(73)
    repeated = [re.compile(r"02:00 GMT\+1"), re.compile(r"02:00 GMT\+2")]
    expect(rows.filter(has_text="Oct 26, 2025, 02:00")).to_have_text(repeated)

    tab.choose("Granularity", "day")
    days = ["Mon, Oct 27, 2025288", "Sun, Oct 26, 2025300", "Sat, Oct 25, 2025288"]
    expect(rows).to_have_text(days)
    tab.choose("Split by", "tag")
    expect(tab.main.locator(".legend > span")).to_have_text([HOSTILE, "plain"])
    tab.role("link", HOSTILE).first.click()
    expect(rows.locator("td:last-child")).to_have_text(["72", "75", "72"])
    tab.page.reload()
    expect(rows.locator("td:last-child")).to_have_text(["72", "75", "72"])
    tab.page.go_back()
    tab.page.go_back()
    expect(rows).to_have_text(days)

    tab.choose("Range", "custom")
    expect(tab.main).to_contain_text("No events in this range.")
    tab.page.get_by_label("From", exact=True).fill("2025-10-26T00:00")
    tab.page.get_by_label("Before").fill("2025-10-27T00:00")
    tab.role("button", "Apply").click()
    expect(rows).to_have_text(days[1:2])

    tab.expected.append("400")
    tab.page.get_by_label("Before").fill("2025-10-27T00:10")
    tab.role("button", "Apply").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("The nearest that works")


def test_every_aggregate_has_its_total_and_its_picture(tab):
    totals = {"sum": "383,250", "mean": "437.5", "min": "0", "max": "875", "variance": "64,021"}
    totals |= {"big": f"{BIG:,}", "first": HOSTILE, "last": "plain"}
    for metric, total in totals.items():
        tab.open("stats", stream="shop", metric=metric, every="day")
        expect(tab.main.locator(".headline strong")).to_have_text(total)
        expect(tab.main.locator(".plot svg")).to_have_count(int(metric not in ("first", "last")))

    tab.open("stats", stream="shop", metric="quantiles")
    expect(tab.main.locator(".legend > span")).to_have_text(["p50", "p90", "p99"])
    expect(tab.main.locator("polygon.band")).to_have_count(3)
    expect(tab.main.locator("th").last).to_have_text("p999")

    tab.open("stats", stream="shop", metric="top")
    expect(tab.rows("Values")).to_have_text(["plain657", f"{HOSTILE}219"])
    expect(tab.main.locator(".bars rect")).to_have_count(2)
    tab.choose("Granularity", "day")
    expect(tab.main.locator(".plot polyline")).to_have_count(2)


def test_the_keyboard_reads_an_estimate_with_its_bounds(tab, db):
    tab.open("stats", stream="shop", metric="unique", every="day")
    expect(tab.main.locator("polygon.band")).to_have_count(1)
    tab.main.locator(".plot").focus()
    tab.page.keyboard.press("End")
    tab.page.keyboard.press("ArrowLeft")
    row = db.stats.query("shop", "unique", every="day").rows[1]
    assert row.low < row.high
    tip = f"Sun, Oct 26, 2025unique{row.value}{row.low} to {row.high}"
    expect(tab.main.locator(".tip")).to_have_text(tip)

    tab.role("combobox", "Granularity").focus()
    for grain in ("Week of Oct 27", "Oct 2025"):  # The second press needs the focus to have stayed.
        tab.page.keyboard.press("ArrowDown")
        expect(tab.rows("Values").first).to_contain_text(grain)


def test_a_name_that_is_not_there_says_so(tab):
    tab.open("stats", stream="shop", metric="constructor")
    expect(tab.main).to_contain_text("There is no such metric.")
    tab.open("stats", stream=HOSTILE)
    expect(tab.main).to_contain_text("There is no such stream.")
    tab.open("__proto__")
    expect(tab.main).to_contain_text("There is no such view.")


def test_the_future_is_not_drawn_as_zeros(tab, db):
    db.streams.define("soon", {"time": "at", "metrics": {"n": {"aggregate": "count"}}})
    db.streams.send("soon", [{"at": "2099-01-02"}], wait=True)
    tab.open("stats", stream="soon", every="day", **{"from": "2099-01-01", "to": "2099-01-09"})
    expect(tab.rows("Values").locator("td:last-child")).to_have_text(["1", "0"])
