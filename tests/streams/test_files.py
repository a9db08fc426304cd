import csv
import gzip
import io
import json
import os
import random
import sys
import threading
import tracemalloc
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rillfold import limits
from rillfold.errors import Invalid, TooLarge, Unsupported
from rillfold.streams.files import Expected, open_body, open_file, reader, rereadable, source
from rillfold.streams.spellings import parse_times
from tests.support.shared import shared

NOTHING = Expected(frozenset(), frozenset(), None, None)
SALES = Expected(frozenset({"time", "user", "price", "paid"}), frozenset({"price"}), "time", None)


def drain(opened, count=1000):
    """(events, places, problems by place, identity) of everything that a reader has."""
    events, places, problems, identity = [], [], {}, b""
    with opened:
        while (rows := opened.take(count)).count:
            *lines, rest = rows.events.split(b"\n")
            assert (len(lines), len(rows.places), rest) == (rows.count, rows.count, b"")
            assert all(lines[index] == b"{}" for index in rows.problems)
            events += map(json.loads, lines)
            places += rows.places
            problems |= {rows.places[index]: why for index, why in rows.problems.items()}
            identity += rows.identity
        done, size = opened.progress()
        assert done == size or not events or opened.unit == "row"
    return events, places, problems, identity


@pytest.fixture
def load(tmp_path):
    def load(content, name="t.csv", expected=SALES, count=1000):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return drain(open_file(path, expected), count)

    return load


def written(kind, rows):
    if kind == "jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    if kind == "json":
        return json.dumps(rows, indent=1)
    if kind == "objects.json":
        return "\n".join(json.dumps(row, indent=1) for row in rows)
    text = io.StringIO()
    separator = "," if kind == "csv" else "\t"
    writer = csv.DictWriter(text, ["id", "a%s", 'b"'], delimiter=separator, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def awkward_rows(rng, count):
    def text():
        return "x" + "".join(rng.choices('ab"\\,[]{}\n\t;é%\u2028 ', k=rng.randrange(9)))

    return [{"id": f"00{index}", "a%s": text(), 'b"': text()} for index in range(count)]


@pytest.mark.parametrize("kind", ["jsonl", "json", "objects.json", "csv", "tsv"])
def test_rows_and_identity_do_not_depend_on_how_a_file_is_saved_or_cut(load, monkeypatch, kind):
    rng = random.Random(kind)
    rows = awkward_rows(rng, 80)
    text = written(kind, rows)
    plain = load(text, f"t.{kind}", NOTHING)
    assert plain[0] == rows
    assert not plain[2]
    for block_bytes in (7, 64, 3000):
        monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
        for ending in ("\n", "\r\n", "\r"):
            saved = "\ufeff" + text.removesuffix("\n").replace("\n", ending)
            packed = gzip.compress(saved.encode())
            assert load(packed, f"T.{kind.upper()}.gz", NOTHING, rng.randrange(1, 30)) == plain
    assert plain[3].startswith(load(written(kind, rows[:50]), f"t.{kind}", NOTHING)[3])


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv"])
def test_cuts_by_size_are_the_same_in_a_grown_file(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 500)
    rows = awkward_rows(random.Random(1), 90)
    rows[30]["id"] = "9" * 600

    def cuts(count, block_bytes):
        monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
        path = tmp_path / f"t.{kind}"
        path.write_text(written(kind, rows[:count]))
        with open_file(path, NOTHING) as opened:
            return list(iter(lambda: opened.take(20).identity, b""))

    short, grown = cuts(60, 100), cuts(90, 4096)
    assert short[:-1] == grown[: len(short) - 1]
    assert [cut.count(b"\n") for cut in grown if len(cut) > 500] == [1]


CLEAN = (
    "time,user,price,paid\n2010-12-01T08:26:00,007,1234.5,true\n2010-12-13T09:00:00,bo,-2,false\n"
)
HEADER, FIRST, SECOND = CLEAN.splitlines()


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ", " ; ")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        *(
            CLEAN.replace("1234.5", f'"{n}"')
            for n in ("1,234.5", "1.234,5", "1\xa0234,5", "1'234.5")
        ),
        CLEAN.replace("-2", "−2"),
        "Sales, December\n\n" + CLEAN,
        "Sales,,,\nExported,2011-01-01,,\n,,,\n" + CLEAN,
        "When,,Money,\n" + CLEAN,
        "Sales, December\n" + CLEAN.replace(",", ";"),
        f"\n{HEADER}\n,,,\n{FIRST}\n  \n{HEADER}\n{SECOND}\n\n,,,\n",
        CLEAN.replace("\n", ",\n"),
        f"{HEADER}\n{FIRST},\n{SECOND},,\n",
        CLEAN.replace(HEADER, " Time ,USER,Price ,paid"),
        CLEAN.replace("true", "TRUE").replace("false", "False"),
        CLEAN.replace("2010-12-01T08:26:00", "1/12/2010 8:26").replace(
            "2010-12-13T", "13/12/2010 "
        ),
        CLEAN.replace("2010-12-01T", "12/1/2010 ").replace("2010-12-13T", "12/13/2010 "),
    ],
)
def test_a_table_as_people_save_it(load, text):
    events, _, problems, identity = load(text)
    assert (events, problems) == (list(csv.DictReader(io.StringIO(CLEAN))), {})
    assert identity == load(text, expected=NOTHING)[3]


@pytest.mark.parametrize(
    ("text", "prices"),
    [
        ("a,price\nx,1.234\n", ["1.234"]),
        ('a,price\nx,"1,234"\n', [None]),
        ("a;price\nx;1.234\n", [None]),
        ("a;price\nx;1.234\nx;2.5\n", ["1.234", "2.5"]),
        ("a;price\nx;1.234\nx;2,5\n", ["1234", "2.5"]),
        ("a;price\n0,5;1.234\n", ["1234"]),
        ("a;price\n0.5;1,234\n", ["1234"]),
        ("a;price\nx;1,234\nx;1,5\nx;1.5\n", [None, "1.5", "1.5"]),
        ("a;price\nx;0,125\nx;1,234\n", ["0.125", "1.234"]),
        ("a;price\nx;12,34,567.5\nx;1,2,3\nx;n/a\nx;\n", ["1234567.5", "1,2,3", "n/a", ""]),
        ("a;price\n" + "x;1,234\n" * 2500 + "x;1,234,567\n", ["1234"] * 2500 + ["1234567"]),
    ],
    ids=range(11),
)
def test_numbers_are_rewritten_only_where_the_file_settles_them(load, text, prices):
    events, _, problems, _ = load(text)
    assert [event.get("price") for event in events] == prices
    assert all("could be" in why for why in problems.values())


def test_text_that_only_resembles_something_else_stays(load):
    events = load('user,note,time\nTrue,"1,5",13/1/2010\nbo,TRUE,1/13/2010\nal,x ,1/2/2010\n')[0]
    assert [list(event.values()) for event in events] == [
        ["True", "1,5", "13/1/2010"],
        ["bo", "TRUE", "1/13/2010"],
        ["al", "x ", "1/2/2010"],
    ]
    assert load('user\tn\n"Hi" she said\t5"\n', "t.tsv")[0] == [
        {"user": '"Hi" she said', "n": '5"'}
    ]
    assert load("user\nann\n\nbo\n")[:2] == ([{"user": "ann"}, {"user": "bo"}], [2, 4])


def test_a_ragged_row_has_no_say_in_what_a_column_means(load):
    assert load("paid,user\nTRUE,ann\nshort\n")[0] == [{"paid": "true", "user": "ann"}, {}]


def test_blank_and_repeated_names(load):
    assert load(",a,a,a_2\n1,2,3,4\n")[0] == [{"column_1": "1", "a": "2", "a_3": "3", "a_2": "4"}]
    assert load("User,user\n1,2\n")[0] == [{"User": "1", "user": "2"}]


def test_bad_rows_of_a_table_are_named_by_line(load):
    big = "x" * limits.EVENT_BYTES
    text = f'user,price\n"a\nb",1\nshort\nx,1,2\n"a"b,1\n{big},1\nbo,2\nTotal,3\n'
    events, places, problems, _ = load(text, count=2)
    assert [event for event in events if event] == [
        {"user": "a\nb", "price": "1"},
        {"user": "bo", "price": "2"},
    ]
    assert places == [2, 4, 5, 6, 7, 8, 9]
    reasons = {4: "1 cell where", 5: "3 cells", 6: "quote", 7: "larger than", 9: "totals"}
    assert problems.keys() == reasons.keys()
    assert all(reason in problems[place] for place, reason in reasons.items())


def test_bad_lines_of_json_are_named_by_line(load):
    big = b'{"a":"%b"}' % (b"x" * 3 * limits.EVENT_BYTES)
    events, places, problems, _ = load(b'{"a":1}\n\n \n%b\n{"a":"\xe9"}\n{"a":2}' % big, "t.jsonl")
    assert (events, places) == ([{"a": 1}, {}, {}, {"a": 2}], [1, 4, 5, 6])
    assert "larger than" in problems[4]
    assert "UTF-8" in problems[5]


def test_bad_items_of_an_array_are_named_by_row(load):
    events, _, problems, _ = load('[{"a":1.10}, {"a":NaN}, {"a":1\n2},, {"a":[{}]},\n]', "t.json")
    assert events == [{"a": 1.1}, {}, {}, {}, {"a": [{}]}]
    assert list(problems) == [2, 3, 4]
    assert "NaN" in problems[2]


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.txt", "t.csv"])
@pytest.mark.parametrize(
    "text", ['[{"a": 1}]', '{"a": 1}\n', '{\n"a": 1\n}\n', ' [\n{"a": 1}\n]\n']
)
def test_content_counts_for_more_than_the_name(load, name, text):
    assert load(text, name)[0] == [{"a": 1}]


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.csv"])
def test_an_empty_file_has_no_rows(load, name):
    assert load("", name)[0] == load("\ufeff\n", name)[0] == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"a,b\n1,2\n\xe9,3\n", "line 3, is not UTF-8"),
        ("t.csv", "a,b\n".encode("utf-16"), "not UTF-8"),
        ("t.csv", 'a,b\n1,2\n"x,1\n2,2\n', "line 3, opens a quote"),
        ("t.csv", '"a,b\n1,2\n', "quote"),
        ("t.csv", "user,user\n1,2\n", "more than one column for the field 'user'"),
        ("t.csv", "User,USER\n1,2\n", "more than one column"),
        ("t.csv", "Report,Sales\nuser,price\nann,1\n", "names on line 2"),
        ("t.csv", "user,a\nann,x,y\nbo,x,y\n", "line 1, names 2 of the 3 columns"),
        ("t.csv.gz", gzip.compress(b"a,b\n" * 99)[:-9], "cut short"),
        ("t.csv.gz", gzip.compress(b"a,b\n")[:-8] + b"12345678", "damaged gzip"),
        ("t.xlsx", b"PK\x03\x04", "spreadsheet"),
        ("t.bin", b"\x7fELF\0\0", "not UTF-8 text"),
        ("t.json", '[{"a": 1}, {"a":', "cut short.*row 2"),
        ("t.json", '[{"a": 1}] [{"a": 2}]', "not one JSON array"),
        ("t.json", '{\n"a": 1}}', "stray bracket"),
        ("t.json", "// events\n[]", "must start with"),
        ("t.json", '{"events": [{"user": "a"}, {"user": "b"}]}', "under 'events'"),
        ("t.parquet", "PAR1\x15 and no more", "cannot be read as Parquet"),
    ],
)
def test_refuses_a_file_by_name(load, name, content, message):
    with pytest.raises(Invalid, match=f"{name}.*{message}"):
        load(content, name)


def test_refuses_what_is_no_file(tmp_path):
    with pytest.raises(Invalid, match="is a folder"):
        open_file(tmp_path, NOTHING)
    with pytest.raises(Invalid, match=r"Cannot read .*gone\.csv: No such file"):
        open_file(tmp_path / "gone.csv", NOTHING)


@pytest.mark.parametrize("start", [b'{"a":"x"}\n{"a":"', b'[{"a":"', b'a,b\n"', b"a,b\n"])
def test_an_endless_row_is_not_buffered(tmp_path, start):
    path = tmp_path / "t.gz"
    path.write_bytes(gzip.compress(start) + gzip.compress(b"x" * 4 * limits.MIB) * 25)
    tracemalloc.start()
    try:
        outcome = str(drain(open_file(path, NOTHING))[2])
    except TooLarge as error:
        outcome = str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert "larger than" in outcome or "does not end" in outcome
    assert peak < 50 * limits.MIB


def test_a_pipe_can_be_read_twice(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_text, args=[CLEAN])
    writer.start()
    with rereadable(pipe) as path:
        assert [len(drain(open_file(path, SALES))[0]) for _ in range(2)] == [2, 2]
    writer.join()
    assert not path.exists()


@pytest.mark.parametrize(
    ("kind", "media_type"),
    [("jsonl", "application/x-ndjson"), ("json", "application/json"), ("csv", "Text/CSV; a=b")],
)
def test_a_body_reads_as_its_file_does(load, kind, media_type):
    text = written(kind, awkward_rows(random.Random(2), 5))
    assert drain(open_body(text.encode(), media_type, NOTHING)) == load(text, f"t.{kind}", NOTHING)
    with pytest.raises(Invalid, match="text/csv"):
        open_body(text.encode(), "text/plain", NOTHING)


def test_damaged_text_gives_rows_or_a_clear_error():
    rng = random.Random(3)
    samples = [CLEAN, "Sales\n" + CLEAN.replace(",", ";").replace(".", ",") + "Total;;1;\n"]
    samples += [written(kind, awkward_rows(rng, 3)) for kind in ("json", "jsonl", "objects.json")]
    refused = 0
    for _ in range(2000):
        body = bytearray(rng.choice(samples).encode())
        for _ in range(rng.randrange(1, 5)):
            at = rng.randrange(len(body) + 1)
            body[at : at + rng.choice([0, 1, 30])] = rng.choices(b'",;\t\n\r []{}\\\0\xff1', k=2)
        try:
            opened = open_body(bytes(body), rng.choice(["text/csv", "application/json"]), SALES)
            while (rows := opened.take(2)).count:
                assert rows.events.count(b"\n") == rows.identity.count(b"\n") == rows.count
        except Invalid:
            refused += 1
    assert 0 < refused < 2000


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def test_parquet_values_keep_their_meaning(load):
    instant = pa.timestamp("ns", "Asia/Tokyo")
    nested = pa.struct([("at", instant), ("xs", pa.list_(pa.float64()))])
    columns = {
        "Time": (pa.array([1_000_001_999], instant), "1970-01-01T00:00:01.000001Z"),
        "local": ([datetime(2010, 12, 1, 8, 26)], "2010-12-01T08:26:00"),
        "day": ([date(2010, 12, 1)], "2010-12-01"),
        "took": ([timedelta(seconds=1.5)], 1.5),
        "price": ([Decimal("2.55")], 2.55),
        "single": (pa.array([0.1], pa.float32()), 0.1),
        "nan": ([float("nan")], "NaN"),
        "big": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        "tag": (pa.array(["é"]).dictionary_encode(), "é"),
        "raw": ([b"text"], "text"),
        "map": (pa.array([[(1, None)]], pa.map_(pa.int8(), pa.float32())), {"1": None}),
        "nested": (
            pa.array([{"at": 0, "xs": [float("-inf"), None]}], nested),
            {"at": "1970-01-01T00:00:00Z", "xs": ["-Infinity", None]},
        ),
    }
    content = parquet(pa.table({name: column for name, (column, _) in columns.items()}))
    expected = {name.lower(): value for name, (_, value) in columns.items()}
    assert load(content, "t.parquet")[0] == [expected]
    assert load(gzip.compress(content), "t.gz")[3] == load(content, "t.parquet", NOTHING)[3]


def test_parquet_rows_span_row_groups_and_int96_is_utc(load):
    table = pa.table({"n": range(5000), "time": [datetime(2010, 12, 1, tzinfo=UTC)] * 5000})
    content = parquet(
        table, row_group_size=1700, use_deprecated_int96_timestamps=True, store_schema=False
    )
    events, places, _, _ = load(content, "t.parquet", count=999)
    assert events == [{"n": n, "time": "2010-12-01T00:00:00Z"} for n in range(5000)]
    assert places == list(range(1, 5001))


def test_parquet_without_pyarrow_names_the_extra(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(Unsupported, match=r"rillfold\[parquet\]"):
        load(b"PAR1\x15", "t.parquet")


def test_real_edits_give_the_known_answers():
    events = drain(open_file(shared("data/wikipedia-edits.jsonl.gz"), NOTHING), 10_000)[0]
    assert (len(events), sum(event["added"] for event in events)) == (39_244, 9_385_573)


def test_real_sales_do_not_settle_their_dates():
    expected = Expected(frozenset({"InvoiceDate"}), frozenset(), "InvoiceDate", None)
    events = drain(open_file(shared("data/retail-day-first.csv"), expected))[0]
    times = [event["InvoiceDate"] for event in events]
    assert len(parse_times(times, ZoneInfo("UTC"), None)[1]) == len(times) == 232
    assert not parse_times(times, ZoneInfo("UTC"), "%d/%m/%Y %H:%M")[1]
