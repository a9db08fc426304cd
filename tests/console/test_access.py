import re

import pytest
from playwright.sync_api import expect

import rillfold
from tests.support.server import Server

KEY, READ_KEY = "full-s3cret", "read-s3cret"


def test_the_page_allows_only_its_own_code_and_its_own_server(server):
    pages = [server.request("GET", "/") for _ in range(2)]
    policies = [page.headers["content-security-policy"] for page in pages]
    assert policies[0] != policies[1]
    assert "default-src 'none'" in policies[0] and "unsafe" not in policies[0]
    [nonce] = set(re.findall(r"'nonce-(\w+)'", policies[0]))
    tags = re.findall(r"<(?:script|style)[^>]*>", pages[0].body.decode())
    assert len(tags) == 3 and all(f'nonce="{nonce}"' in tag for tag in tags)


@pytest.mark.slow
def test_with_a_key_and_through_a_restart(visit, tmp_path):
    with (
        Server(tmp_path, "--api-key", KEY, "--read-key", READ_KEY) as server,
        rillfold.open(server.url, api_key=KEY) as db,
    ):
        db.feeds.add("private", "first")
        asking = server.request("GET", "/", None, {"Accept": "text/html"})
        opened = server.request("GET", "/", None, {"Authorization": f"Bearer {KEY}"})
        assert (asking.status, opened.status) == (401, 200)
        assert len({re.sub(rb'nonce="\w+"', b"", page.body) for page in (asking, opened)}) == 1
        assert server.request("GET", "/").json["error"]["code"] == "unauthorized"

        tab = visit(server)
        tab.expected += ["401", "403", "net::ERR_"]

        def enter(key):
            expect(tab.page.get_by_label("Key")).to_be_focused()
            tab.page.keyboard.type(f"{key}\n")

        tab.open("feeds", feed="private", viewer="someone")
        enter("wrong")
        expect(tab.page.get_by_role("alert")).to_have_text("The server refused that key.")
        enter(READ_KEY)
        items = tab.main.locator(".feed strong")
        expect(items).to_have_text(["first"])
        tab.role("button", "like: 0").click()
        toast = "This key is read-only. Nothing was changed."
        expect(tab.page.locator("#toasts")).to_have_text(toast)

        tab.page.reload()
        expect(tab.main.locator(".live")).to_contain_text("Live")
        server.stop()
        expect(tab.main.locator(".live")).to_contain_text("Reconnecting")
        expect(tab.page.get_by_role("alert")).to_contain_text("Not updated since")
        expect(items).to_have_text(["first"])
        server.start()
        db.feeds.add("private", "second")
        expect(items).to_have_text(["second", "first"])
        expect(tab.page.get_by_role("alert")).to_have_count(0)

        tab.role("button", "Forget the key").click()
        expect(tab.main.locator("h1")).to_have_text("Sign in")
        assert not [url for url in [*tab.requests, tab.page.url] if "s3cret" in url]
        assert tab.page.context.cookies() == []
