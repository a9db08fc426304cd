"""The archive and undoing, over HTTP and from the command line."""

import json

import pytest
from click.testing import CliRunner

import rillfold
from rillfold.cli import main
from rillfold.errors import Forbidden
from tests.support.archives import USERS, archived, as_archived, events, traces
from tests.support.server import Server

pytestmark = pytest.mark.slow

SECRET = "Zq7-xanthippe"
COUNT = {"time": "t", "metrics": {"n": {"aggregate": "count", "by": ["user"]}}}


def test_a_server_archives_only_where_it_was_told_to_and_undoes(tmp_path, place, file_of):
    kept, mistake = events(1, 30, [*USERS, SECRET]), events(2, 10)
    with Server(tmp_path, "--archive", str(place)) as server, rillfold.open(server.url) as db:
        for other in (
            tmp_path / "other",
            place / "inner",
            f"{place}/../other",
            "other",
            "cold://a",
        ):
            with pytest.raises(Forbidden, match="--archive"):
                db.streams.define("s", COUNT | {"archive": str(other)})
        allowed = COUNT | {"archive": str(place)}
        assert server.request("PUT", "/v1/streams/%2E%2E", allowed).status == 400
        assert not place.exists() and not (tmp_path / "other").exists()

        db.streams.define("s", allowed)
        db.streams.send("s", kept)
        db.streams.load("s", file_of("mistake.jsonl", mistake))
        [load] = server.request("GET", "/v1/streams/s/loads").json["loads"]
        assert server.request("POST", f"/v1/streams/s/unload?load={load['id']}").json["done"]
        assert archived(place / "s") == as_archived(kept)

        left = [event for event in kept if event["user"] != SECRET]
        erased = server.request("POST", "/v1/streams/s/erase", {"where": {"user": SECRET}}).json
        assert erased["events"] == len(kept) - len(left) > 0
        assert traces(SECRET, tmp_path) == []
        assert db.streams.erase("s", {"user": SECRET}).events == 0
        assert db.stats.query("s", "n").rows[0].value == len(archived(place / "s")) == len(left)
        assert {"metric", "log", "archive"} <= {part.kind for part in db.streams.usage().parts}


def test_a_server_has_no_place_by_default(server, place):
    reply = server.request("PUT", "/v1/streams/unarchived", {"archive": str(place)})
    assert (reply.status, place.exists()) == (403, False)


def test_the_commands(tmp_path, file_of, monkeypatch):
    def command(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    with rillfold.open(tmp_path / "rillfold-data") as db:
        db.streams.define("s", COUNT)
        db.streams.load("s", file_of("a.jsonl", events(1, 10)))
        db.streams.send("s", events(2, 3, ["ann"]) + events(3, 2, [SECRET]))
    (tmp_path / "s.json").write_text(json.dumps(COUNT | {"archive": "archive"}))
    assert f"an archive in {tmp_path / 'archive'}" in command("define", "s", "s.json")
    assert "(10 rows)" in command("unload", "s", "./a.jsonl")
    assert "unloaded" in command("loads", "s")
    printed = command("erase", "s", "--where", f"user={SECRET}")
    assert "Erased 2 events" in printed and "Backups" in printed
    assert archived(tmp_path / "archive/s") == as_archived(events(2, 3, ["ann"]))
    assert "metric" in command("usage")
