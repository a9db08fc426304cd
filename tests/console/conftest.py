import os
import shutil
from contextlib import ExitStack

import pytest

import rillfold
from tests.console.tab import Tab
from tests.support.server import Server

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="package")
def browser():
    """It ends with this package, because Playwright keeps an event loop running in this thread."""
    from playwright.sync_api import expect, sync_playwright

    if (program := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a tab on a server. The test fails if the page misbehaved."""
    with ExitStack() as tabs:
        yield lambda server, **options: tabs.enter_context(Tab(browser, server.url, **options))


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """A server for these tests alone, since they pin views and flip switches."""
    with Server(tmp_path_factory.mktemp("console"), store=":memory:") as server:
        yield server


@pytest.fixture(scope="package")
def db(site):
    with rillfold.open(site.url) as opened:
        yield opened


@pytest.fixture(scope="package")
def shared_tab(browser, site):
    with Tab(browser, site.url) as opened:
        yield opened


@pytest.fixture
def tab(shared_tab):
    """One tab serves most tests, since a new one takes longer than they do."""
    yield shared_tab
    shared_tab.check()
