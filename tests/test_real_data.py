"""Public data with known answers, through each way in."""

import csv
import json
from urllib.parse import urlencode

import pytest

from tests.support import wikipedia
from tests.support.server import run
from tests.support.shared import shared

pytestmark = pytest.mark.slow
either_order = pytest.mark.parametrize("shuffled", [False, True], ids=["in order", "shuffled"])


@either_order
def test_wikipedia_through_python(db, shuffled):
    events = list(map(json.loads, wikipedia.lines(shuffled)))
    db.streams.define("wiki", wikipedia.DEFINITION)
    for start in range(0, len(events), 7000):
        db.streams.send("wiki", events[start : start + 7000], wait=True)
    wikipedia.check_known_answers(wikipedia.python_query(db, "wiki"))


@either_order
def test_wikipedia_through_http(server, shuffled):
    stream = f"/v1/streams/wiki-{shuffled}"
    server.request("PUT", stream, wikipedia.DEFINITION)
    body, headers = b"".join(wikipedia.lines(shuffled)), {"Content-Type": "application/x-ndjson"}
    assert server.request("POST", f"{stream}/events", body, headers).json == {"accepted": 39_244}

    def query(metric, by="", every=""):
        parameters = urlencode({"by": by, "every": every})
        return server.request("GET", f"{stream}/metrics/{metric}?{parameters}").json["rows"]

    wikipedia.check_known_answers(query)


@either_order
def test_wikipedia_through_the_command_line(tmp_path, shuffled):
    file = shared("data/wikipedia-edits.jsonl.gz")
    if shuffled:
        (file := tmp_path / "shuffled.jsonl").write_bytes(b"".join(wikipedia.lines(shuffled)))
    (tmp_path / "wiki.json").write_text(json.dumps(wikipedia.DEFINITION))
    run("define", "wiki", "wiki.json", cwd=tmp_path)
    run("load", "wiki", file, cwd=tmp_path)

    def query(metric, **options):
        flags = [f"--{name}={value}" for name, value in options.items()]
        return json.loads(run("stats", "wiki", metric, "--json", *flags, cwd=tmp_path).stdout)[
            "rows"
        ]

    wikipedia.check_known_answers(query)


def test_day_first_dates_are_refused_until_their_format_is_given(tmp_path):
    file, definition = shared("data/retail-day-first.csv"), tmp_path / "retail.toml"
    metric = '[metrics.revenue]\naggregate = "sum"\nfield = "QUANTITY * PRICE"'
    definition.write_text(f'time = "INVOICEDATE"\n{metric}')
    run("define", "retail", definition, cwd=tmp_path)
    refusal = run("load", "retail", file, cwd=tmp_path, check=False)
    assert refusal.returncode == 1
    assert all(word in refusal.stderr for word in ("line 2", "INVOICEDATE", "time_format"))

    definition.write_text(f'time = "INVOICEDATE"\ntime_format = "%d/%m/%Y %H:%M"\n{metric}')
    run("define", "retail", definition, cwd=tmp_path)
    assert "loaded 232 events" in run("load", "retail", file, cwd=tmp_path).stdout
    printed = run("stats", "retail", "revenue", "--every=day", "--json", cwd=tmp_path).stdout
    [row] = json.loads(printed)["rows"]
    with file.open(encoding="utf-8-sig") as text:
        revenue = sum(int(r["QUANTITY"]) * float(r["PRICE"]) for r in csv.DictReader(text))
    assert (row["time"], row["value"]) == ("2010-12-01T00:00:00Z", pytest.approx(revenue))
