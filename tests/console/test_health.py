import re

import pytest
from playwright.sync_api import expect

import rillfold
from rillfold.drill.processes import free_port
from tests.console.tab import HOSTILE
from tests.support.kafka import Operator
from tests.support.server import Server

pytestmark = pytest.mark.slow

PASSWORD, SECRET = "redis-s3cret", "gossip-s3cret"


def test_a_farm_loses_replicas_and_no_secret_reaches_the_page(visit, start_farm, tmp_path):
    farm = start_farm((1, 1, 1), "--requirepass", PASSWORD)
    first, second, _ = farm
    store = f"redis://:{PASSWORD}@{farm.instances()}"
    gossip = f"127.0.0.1:{free_port()}"
    options = ["--gossip", gossip, "--cluster-secret", SECRET, "--zone", "east"]
    with Server(tmp_path, *options, store=store) as server:
        tab = visit(server)
        tab.expected += ["503", "net::ERR_"]
        tab.open("health")
        expect(tab.rows("Members")).to_have_text([re.compile(f"{gossip} this serverupeast")])
        states = tab.rows("Replicas").locator(".badge")
        expect(states).to_have_text(["up"] * 3)
        expect(tab.main).to_contain_text("This store has no log.")

        first.kill()
        second.kill()
        refusal = server.request("GET", "/v1/feeds/items?feed=a")
        expect(states).to_have_text(["down", "down", "up"])
        tab.open("records")
        expect(tab.page.get_by_role("alert")).to_contain_text("This could not be loaded.")
        tab.open()
        expect(tab.main.locator(".state")).to_contain_text("2 replicas down")

        asked = {url.removeprefix(server.url) for url in tab.requests if url.startswith("http")}
        assert {"/", "/v1/status", "/v1/cluster", "/v1/features"} <= asked
        replies = [refusal, *(server.request("GET", target) for target in asked)]
        assert not [reply for reply in replies if b"s3cret" in reply.body]


def test_dead_letters_are_counted_and_shown_as_text(visit, kafka, tmp_path):
    operator = Operator(kafka)
    topic = operator.create()
    operator.produce(topic, [{"n": 1}, HOSTILE.encode()])
    with Server(tmp_path, "--log", kafka.url()) as server, rillfold.open(server.url) as db:
        db.streams.define("clicks", {"source": topic, "metrics": {"n": {"aggregate": "count"}}})
        db.streams.wait("clicks")
        assert server.request("GET", "/v1/status/streams").json == {
            "streams": [{"name": "clicks", "lag": 0, "rebuilding": False, "dead_letters": 1}]
        }
        tab = visit(server)
        tab.expected.append("net::ERR_")
        tab.open()
        tab.role("link", "1 stream with dead letters").click()
        expect(tab.rows("Streams").locator("td")).to_have_text(
            ["clicks", "serving", "0 records", "1"]
        )
        tab.role("link", "1").click()
        expect(tab.rows("Dead letters").locator("code")).to_have_text([HOSTILE])
        expect(tab.rows("Dead letters")).to_contain_text("JSON")
