import gzip
import os

import pytest

import rillfold
from rillfold import limits
from tests.cli.test_commands import cli

IMPORT = "follow graph.csv --feed home:{a} --source user:{b}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def following(feed):
    with rillfold.open() as db:
        return {follow.source: follow.time for follow in db.feeds.following(feed).follows}


@pytest.mark.parametrize(
    "content",
    [
        b"a,b\nann,007\nann,7\n",
        b"\xef\xbb\xbfWho follows whom\r\n\r\nA;B\r\nann;007\r\n;\r\nann;7\r\n",
        gzip.compress(b'{"a": "ann", "b": "007"}\n{"a": "ann", "b": 7}\n'),
    ],
    ids=["plain", "spreadsheet", "gzipped JSON"],
)
def test_a_graph_is_imported(tmp_path, content):
    (tmp_path / "graph.csv").write_bytes(content)
    assert cli(IMPORT).stdout == "graph.csv: imported 2 follows.\n"
    assert cli(IMPORT + " --json").stdout == '{"accepted":2}\n'
    assert list(following("home:ann")) == ["user:007", "user:7"]


def test_importing_again_does_not_undo_a_later_unfollow(tmp_path):
    (tmp_path / "graph.csv").write_text("a,b\nann,bo\nann,cy\n")
    cli(IMPORT)
    with rillfold.open() as db:
        db.feeds.unfollow("home:ann", "user:bo")
    cli(IMPORT)
    assert list(following("home:ann")) == ["user:cy"]


def test_a_file_dated_in_the_future_does_not_outrank_unfollows(tmp_path):
    (tmp_path / "graph.csv").write_text("a,b\nann,bo\n")
    os.utime(tmp_path / "graph.csv", (5e9, 5e9))
    cli(IMPORT)
    assert following("home:ann")["user:bo"].year < 2100


def test_times_come_from_a_field(tmp_path):
    (tmp_path / "graph.csv").write_text("a,b,since\nann,bo,01/02/2026 12:00\n")
    assert "line 2, field 'since'" in cli(f"{IMPORT} --time since", 1).stderr
    cli(f"{IMPORT} --time since --time-format '%d/%m/%Y %H:%M' --timezone Europe/Berlin")
    assert following("home:ann")["user:bo"].isoformat() == "2026-02-01T11:00:00+00:00"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n" + "ann,bo\n" * 20_000 + "ann,\n", "line 20002, field 'b' is missing"),
        ("a,b\nann,bo\nann," + "x" * 2000, "longer than 1024 bytes"),
        ("a,b\nann,bo\n" + "".join(f"cy,{n}\n" for n in range(4)), "would follow 4 feeds"),
    ],
    ids=["missing", "long", "too many"],
)
def test_one_bad_row_imports_nothing(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(limits, "FOLLOWS", 3)
    (tmp_path / "graph.csv").write_text(content)
    assert message in cli(IMPORT, 1).stderr
    assert following("home:ann") == {}
