"""`rillfold demo`, and the console on a store that is full."""

import re
import subprocess
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

import rillfold
from rillfold.cli.demo.site import PINS
from rillfold.drill.processes import Process
from tests.support.server import COMMAND

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    log = tmp_path_factory.mktemp("demo") / "log"
    command = [*COMMAND, "demo", "--listen", "127.0.0.1:0"]
    with Process(command, log, env={"RILLFOLD_API_KEY": None}) as demo:
        demo.wait_until(lambda: "Ctrl-C" in log.read_text())
        guide = log.read_text()
        demo.url = re.search(r"RILLFOLD_STORE=(\S+)", guide)[1]
        yield demo
        assert demo.stop() == 0
        assert log.read_text() == guide


def test_each_line_that_it_suggests_works(demo):
    export, *lines = re.findall(r"^  (?!http)(.+)", demo.log.read_text(), re.MULTILINE)
    shown = ["post:", "low", "Harbour", "Harbour", "256", "classic", '"unseen"']
    for line, part in zip(lines, shown, strict=True):
        done = subprocess.run(f"{export}; {line}", shell=True, capture_output=True, text=True)
        assert (done.returncode, part in done.stdout) == (0, True), (line, done)


def test_its_traffic_outlasts_a_feature_that_is_switched_off(demo):
    def sends(status):
        with urlopen(f"{demo.url}/metrics") as reply:
            return re.findall(rf'"send_events",status="{status}"}} (\S+)', reply.read().decode())

    with rillfold.open(demo.url) as db:
        db.features.switch("streams", "read-only")
        demo.wait_until(lambda: sends(503))
        before = sends(200)
        db.features.switch("streams", "on")
        demo.wait_until(lambda: sends(200) != before)


def test_every_view_fits_a_phone_in_the_dark(visit, demo):
    tab = visit(demo, viewport={"width": 360, "height": 740}, color_scheme="dark")
    tab.open()
    expect(tab.main.locator(".state .badge")).to_have_text("Healthy")
    expect(tab.main.locator(".sparkline")).to_have_count(5)
    expect(tab.page.locator("html")).to_have_css("background-color", "rgb(16, 20, 20)")
    pinned = [tab.role("link", title).get_attribute("href") for title, *_ in PINS]
    for view in [*pinned, "#/flags", "#/health", "#/"]:
        tab.page.goto(f"{demo.url}/{view}")
        tab.settle()
        expect(tab.main.locator(".feed li, tbody tr, .tile").first).to_be_visible()
        assert (tab.main.get_by_role("alert").count(), tab.overflows()) == (0, False), view
