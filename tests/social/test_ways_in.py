"""The same features from the command line and over bare HTTP."""

import json
import shlex

import pytest
from click.testing import CliRunner

import rillfold
from rillfold.cli import main


@pytest.fixture
def cli(tmp_path):
    with rillfold.open(tmp_path) as db:
        for n, actor in enumerate(["cy", "di", "ed", "flo", "\x1b[2J"]):
            db.feeds.add("bo", f"p{n}", {"verb": "like", "object": "t", "actor": actor}, time=n)

    def run(line, exit_code=0):
        result = CliRunner().invoke(main, [*shlex.split(line), "--store", str(tmp_path)])
        assert result.exit_code == exit_code, result.output
        assert "\x1b" not in result.output
        return " ".join(result.output.split())

    return run


@pytest.mark.slow
def test_groups_and_marks_from_the_shell(cli):
    assert r"p4 like t 5 \x1b[2J, flo, ed and 2 others" in cli("grouped bo")
    assert "no time zone 'Mars'" in cli("grouped bo --timezone Mars", exit_code=1)
    assert "5 unseen, 5 unread" in cli("notifications bo")
    assert cli("mark bo seen --until 2") == "2 unseen, 5 unread"
    [group] = json.loads(cli("notifications bo --only unseen --json"))["groups"]
    assert cli(f"mark bo read --group {group['mark']}") == "0 unseen, 0 unread"
    assert cli("notifications bo --reactions like").endswith("others 0 read")


@pytest.mark.slow
def test_reactions_and_ranking_from_the_shell(cli):
    cli("reactions add p1 ann")
    cli("reactions add p1 cy")
    cli("reactions remove p1 cy")
    assert cli("reactions count p1 p2 --viewer ann") == "item like ann p1 1 true p2 0 false"
    assert cli("reactions list --user ann").endswith("p1 ann")
    assert "bo p1 1*" in cli("feed bo --reactions like --viewer ann")
    assert "bo p1" in cli("ranked bo --limit 1")
    assert "--ranking cannot be read" in cli("ranked bo --ranking {", exit_code=1)


@pytest.mark.slow
def test_controls_from_the_shell(cli):
    cli("control follow home bo --history none")
    assert cli("feed home") == "No items."
    cli("control follow home bo")
    cli("control mute home flo --field actor")
    assert "mute actor flo" in cli("control list home")
    assert [f"p{n}" in cli("feed home") for n in (2, 3)] == [True, False]
    cli("control erase bo", exit_code=1)
    assert "p2" in cli("feed home")
    cli("control erase bo --yes")
    assert cli("feed bo") == "No items."


@pytest.mark.slow
def test_over_bare_http(server, name):
    def call(method, target, body=None, status=200):
        reply = server.request(method, f"/v1/{target}", body)
        assert reply.status == status, reply
        return reply.json

    feed, post = name("f"), name("post")
    call("POST", "feeds/items", [{"feed": feed, "id": post, "data": {"verb": "post"}}])
    for _ in range(2):
        call("POST", "reactions", [{"item": post, "user": feed}])
    [item] = call("GET", f"feeds/items?feed={feed}&reactions=like&viewer={feed}")["items"]
    assert item["reactions"] == {"like": {"count": 1, "mine": True}}
    ranking = {"half_life": None, "reactions": {"like": 2}}
    assert call("POST", f"feeds/ranked?feed={feed}", ranking)["items"][0]["score"] == 3
    assert call("GET", f"feeds/groups?feed={feed}&by=verb")["groups"][0]["key"] == {"verb": "post"}
    assert call("POST", f"notifications/seen?feed={feed}")["unseen"] == 0
    call("POST", "reactions/remove", [{"item": post, "user": feed}])
    assert call("POST", "reactions/tallies", [post])["tallies"] == [{"count": 0, "mine": False}]
    block = {"kind": "block", "feed": feed, "target": "x", "time": "2200-01-01"}
    call("POST", "feeds/controls", [block | {"field": "actor"}], status=400)
    call("POST", "feeds/controls", [block])
    call("POST", "feeds/controls/remove", [block | {"time": None}])
    assert call("GET", f"feeds/controls?feed={feed}")["controls"] == []
    call("POST", "feeds/erase", {"feeds": [feed]})
    assert call("GET", f"feeds/items?feed={feed}")["items"] == []
